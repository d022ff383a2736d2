#!/bin/sh
# Install the programs that `make test-services` drives, unless they are there already: Chromium, PostgreSQL, Slurm
# and `ip` from Debian, and SeaweedFS and Docker Compose from conda-forge, into the folder given.
set -eu
folder=$1
PATH="$PATH:/usr/sbin:$folder/bin"

missing=""
command -v chromium > /dev/null || missing="$missing chromium"
command -v initdb > /dev/null || ls /usr/lib/postgresql/*/bin/initdb > /dev/null 2>&1 || missing="$missing postgresql"
command -v ip > /dev/null || missing="$missing iproute2"
command -v slurmctld > /dev/null && command -v slurmd > /dev/null || missing="$missing slurmctld slurmd slurm-client munge"
if [ -n "$missing" ]; then
    [ "$(id -u)" = 0 ] && as_root="" || as_root="sudo"
    $as_root apt-get update -qq
    # The tests start servers of their own. Under this policy, the packages start none of theirs.
    # shellcheck disable=SC2086
    $as_root sh -ec '
        policy=/usr/sbin/policy-rc.d
        if [ ! -e $policy ]; then
            printf "#!/bin/sh\nexit 101\n" > $policy && chmod +x $policy
            trap "rm $policy" EXIT
        fi
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" > /dev/null
    ' install $missing
fi

if ! command -v weed > /dev/null || ! command -v docker-compose > /dev/null; then
    if ! command -v micromamba > /dev/null; then
        echo "The service tests need weed (SeaweedFS) and docker-compose on PATH, or micromamba to install them." >&2
        exit 1
    fi
    micromamba create --yes --quiet --prefix "$folder" --channel conda-forge seaweedfs docker-compose
fi
