#!/usr/bin/env bash
# Installs what tests/libraries needs to try libraries as other machines would, on Debian 12:
# cross compilers, Clang with libc++, and two Arm Pythons with stock runtimes, under qemu-user.
# They go in TFKIT_DEVICES_DIR, by default ~/.cache/tfkit-devices. A second run does nothing.
set -euo pipefail
folder=${TFKIT_DEVICES_DIR:-$HOME/.cache/tfkit-devices}
pip=("${PYTHON:-python3}" -m pip install -q --upgrade --no-deps --only-binary=:all:)

packages=(g++-aarch64-linux-gnu g++-arm-linux-gnueabihf qemu-user cmake clang libc++-dev libc++abi-dev)
if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
  as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${packages[@]}"
fi

# unpack ARCHITECTURE PACKAGE...: into ./root, with apt state of its own, so the system is unchanged.
unpack() {
  local apt=(-qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "Dir::Cache=$PWD/apt"
    -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::State::status=$PWD/apt/status")
  shift
  mkdir -p apt/lists/partial apt/archives/partial root/proc
  touch apt/status
  apt-get "${apt[@]}" update
  apt-get "${apt[@]}" install -y --download-only --no-install-recommends "$@"
  for archive in apt/archives/*.deb; do dpkg-deb -x "$archive" root; done
  rm -r apt
}

# XNNPACK crashes if it finds an x86 processor in /proc/cpuinfo.
# describe_processor VERSION PART FEATURES
describe_processor() {
  for ((core = 0; core < $(nproc --all); core++)); do
    printf '%s\t: %s\n' processor "$core" Features "$3" 'CPU implementer' 0x41 \
      'CPU architecture' "$1" 'CPU variant' 0x0 'CPU part' "$2" 'CPU revision' 3
    echo
  done >root/proc/cpuinfo
}

# write_launcher EMULATOR PROCESSOR. It comes last, and so marks a finished folder.
write_launcher() {
  cat >python <<END
#!/bin/sh
here=\$(dirname "\$0")
exec $1 -cpu $2 -L "\$here/root" -U LD_LIBRARY_PATH -E PYTHONPATH="\$here/site" \\
  -U PYTHONDONTWRITEBYTECODE "\$here/root/usr/bin/python3.11" "\$@"
END
  chmod +x python
}

linux-aarch64() {
  unpack arm64 python3.11 libstdc++6
  "${pip[@]}" --target site --python-version 3.11 \
    --platform manylinux_2_27_aarch64 --platform manylinux_2_28_aarch64 ai-edge-litert numpy
  describe_processor 8 0xd08 'fp asimd evtstrm crc32 cpuid'
  write_launcher qemu-aarch64 cortex-a72
}

# LiteRT has no 32-bit wheel, and neither has NumPy.
linux-armv7() {
  unpack armhf python3.11 libstdc++6 python3-numpy
  "${pip[@]}" --target site --python-version 3.11 \
    --platform manylinux_2_34_armv7l tflite-runtime==2.14.0
  describe_processor 7 0xc0f 'half thumb fastmult vfp edsp neon vfpv3 tls vfpv4 idiva idivt vfpd32'
  ln -sf blas/libblas.so.3 lapack/liblapack.so.3 root/usr/lib/arm-linux-gnueabihf
  write_launcher qemu-arm cortex-a15
}

for target in linux-aarch64 linux-armv7; do
  [[ -x $folder/$target/python ]] && continue
  echo "Setting up an emulated Python for $target in $folder"
  mkdir -p "$folder/$target"
  (cd "$folder/$target"; "$target")
done
