//! Binds an installed OpenCSD under the `system` feature, and tells the crate what that OpenCSD can do.

type Version = (u32, u32, u32);

/// Each `cfg`, with the first version that has what it stands for.
const ABILITIES: [(&str, Version); 3] =
    [("has_ete", (1, 0, 0)), ("has_cache_control", (1, 5, 3)), ("has_image_checks", (1, 5, 4))];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "system")]
    let version = system::bind();
    #[cfg(not(feature = "system"))]
    let version = (1, 8, 0);
    for (name, since) in ABILITIES {
        println!("cargo::rustc-check-cfg=cfg({name})");
        if version >= since {
            println!("cargo::rustc-cfg={name}");
        }
    }
}

#[cfg(feature = "system")]
mod system {
    use std::path::PathBuf;

    use super::Version;

    const OLDEST: Version = (0, 14, 0);
    const REMEDY: &str = "Install OpenCSD 0.14.0 or later with its headers (Debian: libopencsd-dev), \
                          or build without the `system` feature.";

    pub fn bind() -> Version {
        let bindings = bindgen::Builder::default()
            .header_contents("wrapper.h", "#include <opencsd/c_api/opencsd_c_api.h>")
            .allowlist_file(".*opencsd.*")
            .generate_comments(false)
            .layout_tests(false)
            .wrap_unsafe_ops(true)
            .parse_callbacks(Box::new(bindgen::CargoCallbacks::new().rerun_on_header_files(false)))
            .generate()
            .unwrap_or_else(|error| stop(&format!("OpenCSD's headers cannot be read: {error}")))
            .to_string();
        let part = |name| constant(&bindings, name).unwrap_or(0);
        let version @ (major, minor, patch) =
            (part("OCSD_VER_MAJOR"), part("OCSD_VER_MINOR"), part("OCSD_VER_PATCH"));
        if version < OLDEST {
            stop(&format!("The installed OpenCSD is {major}.{minor}.{patch}, which is too old"));
        }
        let folder = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
        std::fs::write(folder.join("bindings.rs"), bindings).expect("OUT_DIR is writable");
        // By its whole name, or the linker would take the vendored archive if that has been built too.
        let is_apple = std::env::var("CARGO_CFG_TARGET_VENDOR").is_ok_and(|vendor| vendor == "apple");
        let suffix = if is_apple { "dylib" } else { "so" };
        for library in ["opencsd_c_api", "opencsd"] {
            println!("cargo::rustc-link-lib=dylib:+verbatim=lib{library}.{suffix}");
        }
        version
    }

    /// The value in `pub const NAME: u32 = VALUE;`, however it is spaced.
    fn constant(bindings: &str, name: &str) -> Option<u32> {
        let (_, rest) = bindings.split_once(name)?;
        rest.split(['=', ';']).nth(1)?.trim().parse().ok()
    }

    fn stop(cause: &str) -> ! {
        eprintln!("error: {}. {REMEDY}", cause.trim_end());
        std::process::exit(1)
    }
}
