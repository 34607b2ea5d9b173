# shellcheck shell=bash
# Sourced by the scripts that use the rig.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
tools=${TOWPATH_RIG_TOOLS:-$root/.rig/tools}
# shellcheck disable=SC2034 # read by the scripts that source this
built=${CARGO_TARGET_DIR:-$root/target}/debug
simulator=@cloud-copilot/iam-simulate@0.1.173
github_tools=(@octokit/openapi@24.0.0 @octokit/webhooks-examples@7.6.1 jose@6.3.1)
gitea=gitea=1.25.5

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Sets $state to the folder of the rig with this name.
choose_rig() {
    [[ $1 =~ ^[A-Za-z0-9][A-Za-z0-9_-]*$ && $1 != tools ]] || fail "'$1' cannot name a rig"
    # shellcheck disable=SC2034 # read by the scripts that source this
    state=$root/.rig/$1
}

# Copies the functions from a build folder to a new folder. They are stripped, because the emulator holds each function
# in memory and unpacks it again. They are zipped, or every test that deploys would compress their 450 MB again.
copy_functions() {
    local source function
    [[ -x $1/driver ]] || fail "$1 has no functions; run: cargo build --workspace --all-targets"
    mkdir "$2"
    for source in "$root"/functions/src/bin/*.rs; do
        function=$(basename "$source" .rs)
        # An earlier release may not have them all. `towpath deploy` names any that it misses.
        [[ -x $1/$function ]] || continue
        mkdir "$2/$function"
        strip -o "$2/$function/bootstrap" "$1/$function"
        (cd "$2/$function" && python3 -m zipfile --create bootstrap.zip bootstrap && rm bootstrap)
    done
}

# Installs the pinned Python and Node tools, unless those versions are installed already.
install_tools() {
    local pins
    pins=$(cat "$root/tests/rig/requirements.txt" && echo "$simulator")
    mkdir -p "$tools"
    (
        flock 9
        [[ -f $tools/pins && $(<"$tools/pins") == "$pins" ]] && exit
        echo "installing the rig's tools into $tools" >&2
        python3 -m venv "$tools"
        "$tools/bin/pip" install --quiet --disable-pip-version-check -r "$root/tests/rig/requirements.txt"
        npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$tools/node" "$simulator"
        echo "$pins" >"$tools/pins"
    ) 9>"$tools/lock" >&2
}

# Installs GitHub's description of its API, its examples of webhooks, and a library that verifies JWTs.
install_github_tools() {
    local folder=$tools/github
    (
        flock 9
        [[ -f $folder/pins && $(<"$folder/pins") == "${github_tools[*]}" ]] && exit
        npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$folder" "${github_tools[@]}"
        # The descriptions of GitHub's other products take 400 MB.
        find "$folder/node_modules/@octokit/openapi/generated" -type f ! -name api.github.com.json -delete
        echo "${github_tools[*]}" >"$folder/pins"
    ) 9>"$tools/lock" >&2
}

# Exports TOWPATH_GITEA, the path of the Gitea that the tests start. Unless that is set, the pinned version is installed
# from conda-forge, since Debian has no package of it.
install_gitea() {
    local folder=$tools/${gitea/=/-} conda
    [[ ${TOWPATH_GITEA:-} ]] && return
    mkdir -p "$tools"
    (
        flock 9
        [[ -f $folder/installed ]] && exit
        conda=$(command -v micromamba || command -v mamba || command -v conda) ||
            fail "the tests need Gitea ${gitea#*=}; install micromamba, mamba or conda, with which this script" \
                "fetches it, or set TOWPATH_GITEA to the path of a gitea binary"
        echo "installing Gitea into $folder" >&2
        rm -rf "$folder"
        "$conda" create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$gitea"
        touch "$folder/installed"
    ) 9>"$tools/lock" >&2
    export TOWPATH_GITEA=$folder/bin/gitea
}

# Installs the programs that the tests need besides Rust, git and bash, unless they are installed already.
install_programs() {
    local packages=() as_root=() awk
    command -v "${CHROMEDRIVER:-chromedriver}" >/dev/null || packages+=(chromium chromium-driver)
    git lfs version >/dev/null 2>&1 || packages+=(git-lfs)
    for awk in mawk gawk busybox; do
        command -v "$awk" >/dev/null || packages+=("$awk")
    done
    ((${#packages[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    echo "installing ${packages[*]}" >&2
    {
        command -v apt-get >/dev/null && "${as_root[@]}" apt-get update -qq &&
            "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
                apt-get install -qq --no-install-recommends "${packages[@]}" >/dev/null
    } || fail "the tests need what Debian calls ${packages[*]}; install that with this system's package manager" \
        "(CHROMEDRIVER may name Chromium's driver), and run this again"
}
