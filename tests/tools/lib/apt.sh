# shellcheck shell=bash
# Sourced by the scripts in tests/tools.

run_as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs the Debian packages that the arguments name, if there are any.
install_packages() {
    (($#)) || return 0
    run_as_root apt-get update -qq
    run_as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# Installs Go unless 1.21 or later is present, which fetches the version that a module requires. Debian 12 has 1.19, so
# there this adds the suite bookworm-backports to the system's package sources.
install_go() {
    [[ $(go version 2>/dev/null) =~ go1\.([0-9]+) ]] && ((BASH_REMATCH[1] >= 21)) && return
    if ! grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
        install_packages golang-go
        return
    fi
    if ! grep -rqs '^[^#]*bookworm-backports' /etc/apt/sources.list /etc/apt/sources.list.d; then
        local keyring=/usr/share/keyrings/debian-archive-keyring.gpg mirror
        run_as_root apt-get update -qq
        # shellcheck disable=SC2016
        mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)
        run_as_root tee /etc/apt/sources.list.d/bookworm-backports.list \
            <<<"deb [signed-by=$keyring] ${mirror:?no Debian mirror is configured} bookworm-backports main"
    fi
    install_packages --target-release bookworm-backports golang-go
}
