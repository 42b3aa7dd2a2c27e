//! The NVML double in `tests/nvml`, set up as a node that a test can change and any user can load.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use tempfile::TempDir;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nvml");
const LIBRARY: &str = "libnvidia-ml.so.1";

pub struct Double {
    folder: TempDir,
}

impl Double {
    /// One of `tests/nvml/nodes`: nvswitch, cube-mesh, bridged, mixed, mig or one-lost.
    pub fn new(node: &str) -> Double {
        Double::with_driver(node, 570)
    }

    /// With only the symbols of an older release, such as 470 or 390.
    pub fn with_driver(node: &str, release: u32) -> Double {
        let folder = tempfile::Builder::new().prefix("nvml-").tempdir().unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
        let double = Double { folder };
        let node = fs::read_to_string(Path::new(SOURCES).join("nodes").join(node)).unwrap();
        double.put(LIBRARY, &built(release), 0o755);
        double.put("node", format!("node driver {release}.86.15\n{node}").as_bytes(), 0o644);
        double.put("inits", b"", 0o666);
        double.put("utilisation-queries", b"", 0o666);
        double.put("topology-queries", b"", 0o666);
        double
    }

    /// For `nvml_library` or `gpulock-probe --library`.
    pub fn library(&self) -> PathBuf {
        self.folder.path().join(LIBRARY)
    }

    /// Changes the node from the next start on, as in `set("3 lost 1")` or `set("node hang 1")`.
    /// `tests/nvml/description.h` lists the keys.
    pub fn set(&self, lines: &str) -> &Double {
        self.put("node", format!("{}{lines}\n", self.read("node")).as_bytes(), 0o644);
        self
    }

    /// The pid of each process that has started NVML so far.
    pub fn inits(&self) -> Vec<u32> {
        self.read("inits").lines().map(|pid| pid.parse().unwrap()).collect()
    }

    pub fn topology_queries(&self) -> usize {
        self.read("topology-queries").lines().count()
    }

    pub fn utilisation_queries(&self) -> usize {
        self.read("utilisation-queries").lines().count()
    }

    /// The UUID of a card that was given no other.
    pub fn uuid(card: u32) -> String {
        format!("GPU-{card:02x}05c0de-7e57-4d0b-8b1e-0123456789ab")
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    /// In one step, because a probe may be reading.
    fn put(&self, name: &str, bytes: &[u8], mode: u32) {
        let draft = self.folder.path().join("draft");
        fs::write(&draft, bytes).unwrap();
        fs::set_permissions(&draft, Permissions::from_mode(mode)).unwrap();
        fs::rename(draft, self.folder.path().join(name)).unwrap();
    }
}

/// The library's bytes, compiled once for each test program.
fn built(release: u32) -> Vec<u8> {
    static BUILT: Mutex<BTreeMap<u32, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let build = || {
        let folder = tempfile::tempdir().unwrap();
        let mut install = Command::new(Path::new(SOURCES).join("install"));
        let output =
            install.arg(folder.path()).arg("mixed").env("DRIVER", release.to_string()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        fs::read(folder.path().join(LIBRARY)).unwrap()
    };
    BUILT.lock().unwrap().entry(release).or_insert_with(build).clone()
}
