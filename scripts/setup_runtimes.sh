#!/usr/bin/env bash
# Installs the other runtimes in which tests/lowering runs lowered files.
# Usage: scripts/setup_runtimes.sh UV FOLDER
set -euo pipefail
uv=$1 folder=$2

environment() {
  "$uv" venv -q --allow-existing --python 3.11 "$folder/$1"
  "$uv" pip install -q --prerelease if-necessary --python "$folder/$1/bin/python" "${@:2}"
}

environment tflite-runtime tflite-runtime==2.14.0 'numpy<2'
environment tflite-micro tflite-micro
npm install --silent --prefix "$folder/litertjs" @litertjs/core@2.5.3
