# shellcheck shell=bash
# Installs what the service tests and the benchmarks need, each thing once. Source it from the repository's root.

export AUDITSINK_TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/auditsink
export PYTHONPATH=$PWD/tests/services:$PWD/benches PYTHONDONTWRITEBYTECODE=1
export AWS_EC2_METADATA_DISABLED=true no_proxy=127.0.0.1,localhost NO_PROXY=127.0.0.1,localhost
python=$AUDITSINK_TOOLS/python/bin/python

need() {
  command -v "$1" >/dev/null || { echo "$1 is missing: $2" >&2 && exit 2; }
}

# install_once FOLDER VERSION COMMAND...: runs the command unless it has succeeded for this version.
install_once() {
  local folder=$AUDITSINK_TOOLS/$1 version=$2
  mkdir -p "$AUDITSINK_TOOLS"
  (
    flock 9
    [[ -f $folder/installed && $(<"$folder/installed") == "$version" ]] && exit
    echo "Installing into $folder" >&2
    rm -rf "$folder"
    "${@:3}" "$folder" >&2
    echo "$version" >"$folder/installed"
  ) 9>"$folder.lock"
}

make_python() {
  need python3 "install Python 3.11 or later"
  python3 -m venv "$1"
  "$python" -m pip install --quiet --disable-pip-version-check --requirement tests/services/requirements.txt
}

programs=(minio-server=2025.01.20.14.49.07 libfaketime=0.9.8)
make_programs() {
  need micromamba "see https://mamba.readthedocs.io"
  micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${programs[@]}"
}

install_basics() {
  install_once python "$(sha256sum <tests/services/requirements.txt)" make_python
  install_once programs "${programs[*]}" make_programs
}

vault=vault=2.0.1
make_vault() {
  micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "$vault"
}

# The programs whose real logs the ready policies are tested on.
install_emitters() {
  install_once vault "$vault" make_vault
  if [[ ! -x /usr/sbin/nginx ]] || ! compgen -G "/usr/lib/postgresql/*/lib/pgaudit.so" >/dev/null; then
    echo "nginx or pgAudit is missing: install Debian's nginx and postgresql-VERSION-pgaudit" >&2
    exit 2
  fi
}

install_broker() {
  [[ -n ${AUDITSINK_TEST_BROKERS:-} || -x $AUDITSINK_TOOLS/tansu/bin/tansu ]] ||
    cargo install tansu --version 0.6.0 --locked --debug --features dynostore --root "$AUDITSINK_TOOLS/tansu"
}

install_spark() {
  need java "install Java 17 or later"
  "$python" -m pip install --quiet --disable-pip-version-check pyspark==4.3.0
}

# choose_binary [CARGO FLAG...]: builds auditsink unless $AUDITSINK names a binary.
choose_binary() {
  if [[ -z ${AUDITSINK:-} ]]; then
    AUDITSINK=$(cargo build --locked --bin auditsink --message-format json-render-diagnostics "$@" |
      "$python" -c 'import json, sys; print(*filter(None, (json.loads(line).get("executable") for line in sys.stdin)))')
  fi
  export AUDITSINK
}
