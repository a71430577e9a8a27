"""Turns a Python kernel into the source of one module, and that source back into a kernel."""
