SUMMARY = "An ONNX inference runtime for embedded-Linux appliances with AMD APUs"
SECTION = "libs"

# Pumice is under either of the first two. The linked crates need them all.
LICENSE = "Apache-2.0 AND MIT AND BSD-3-Clause AND ISC AND Unicode-3.0 AND Unicode-DFS-2016 AND Zlib"
LIC_FILES_CHKSUM = "\
    file://LICENSE-APACHE;md5=3b83ef96387f14655fc854ddc3c6bd57 \
    file://LICENSE-MIT;md5=731961973777bd13d9a8d820078d154b \
"

PUMICE_REVISION ?= "HEAD"
SRC_URI = "git://${PUMICE_CHECKOUT};protocol=file;nobranch=1"
SRCREV := "${@pumice_checkout.git(d.getVar('PUMICE_CHECKOUT'), 'rev-parse', d.getVar('PUMICE_REVISION') + '^{commit}')}"
PV := "${@pumice_checkout.version(d.getVar('PUMICE_CHECKOUT'), d.getVar('SRCREV'))}+git"
# The checkout moves on while this file stays the same.
BB_DONT_CACHE = "1"

# The crates come from the commit's own Cargo.lock, so there is no list to go stale.
python () {
    lock = pumice_checkout.git(d.getVar("PUMICE_CHECKOUT"), "show", d.getVar("SRCREV") + ":Cargo.lock")
    for address, name, checksum in pumice_checkout.crates(lock):
        d.appendVar("SRC_URI", " " + address)
        d.setVarFlag("SRC_URI", name + ".sha256sum", checksum)
}

inherit cargo systemd

CARGO_PROFILE = "dist"
# BitBake strips the programs itself, and takes stripped ones for a mistake.
export CARGO_PROFILE_DIST_STRIP = "false"

# HOST_PUMICE keeps the target's command from being run here, at the cost of its completions.
# Cargo lists the licences, and needs the build's flags to know the target.
do_install() {
    CARGO_TARGET_DIR="${B}/target" DESTDIR="${D}" HOST_PUMICE=false RUSTFLAGS="${RUSTFLAGS}" \
        "${S}/ffi/install" --no-build --prefix "${prefix}" --libdir "${libdir}" --target "${RUST_HOST_SYS}"
    install -d "${D}${datadir}/pumice/models"
    install -D -m 644 -t "${D}${systemd_system_unitdir}" "${S}/host/systemd/pumice.service"
}

# There are no models to serve yet.
SYSTEMD_SERVICE:${PN} = "pumice.service"
SYSTEMD_AUTO_ENABLE = "disable"

# An appliance may need only the library, and the command does not need it.
PACKAGES =+ "libpumice"
FILES:libpumice = "${libdir}/libpumice${SOLIBS}"
FILES:${PN}-doc += "${datadir}/licenses"
