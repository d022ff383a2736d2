#!/bin/sh
# Install the programs that `make test-services` drives, unless they are there already: Chromium and PostgreSQL from
# Debian, and SeaweedFS and Docker Compose from conda-forge, into the folder given.
set -eu
folder=$1
PATH="$PATH:$folder/bin"

missing=""
command -v chromium > /dev/null || missing="$missing chromium"
command -v initdb > /dev/null || ls /usr/lib/postgresql/*/bin/initdb > /dev/null 2>&1 || missing="$missing postgresql"
if [ -n "$missing" ]; then
    [ "$(id -u)" = 0 ] && as_root="" || as_root="sudo"
    $as_root apt-get update -qq
    # shellcheck disable=SC2086
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing > /dev/null
fi

if ! command -v weed > /dev/null || ! command -v docker-compose > /dev/null; then
    if ! command -v micromamba > /dev/null; then
        echo "The service tests need weed (SeaweedFS) and docker-compose on PATH, or micromamba to install them." >&2
        exit 1
    fi
    micromamba create --yes --quiet --prefix "$folder" --channel conda-forge seaweedfs docker-compose
fi
