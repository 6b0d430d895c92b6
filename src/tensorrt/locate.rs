//! Where TensorRT may be installed.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::TensorRt;
use crate::{Error, Result};

const VARIABLE: &str = "TRTSMITH_TENSORRT";
/// Releases that are not supported are listed too, so that an error can say that one was found.
const LIBRARIES: [&str; 4] = ["libtensorrt_rtx.so.1", "libnvinfer.so.11", "libnvinfer.so.10", "libnvinfer.so.8"];
/// Where the library lies in a folder of its own, in NVIDIA's archives, and among Python's packages.
const SUBFOLDERS: [&str; 4] = ["", "lib", "tensorrt_rtx_libs", "tensorrt_libs"];
/// Of the releases that `setup` installs, this runs on the most cards.
const PREFERRED_INSTALL: &str = "rtx-1.6";

/// Where a search has looked, and what it found there.
#[derive(Default)]
struct Search {
    report: String,
}

impl Search {
    fn note(&mut self, place: &str, finding: impl std::fmt::Display) {
        self.report += &format!("\n  {place}: {finding}");
    }

    fn file(&mut self, place: &str, path: &Path) -> Option<TensorRt> {
        TensorRt::open(path).map_err(|reason| self.note(place, format_args!("{} {reason}", path.display()))).ok()
    }

    fn folders(&mut self, place: &str, folders: Vec<PathBuf>) -> Option<TensorRt> {
        if folders.is_empty() {
            self.note(place, "none");
        }
        folders.iter().find_map(|folder| {
            let candidates = SUBFOLDERS.iter().flat_map(|sub| LIBRARIES.map(|name| folder.join(sub).join(name)));
            let present: Vec<PathBuf> = candidates.filter(|path| path.is_file()).collect();
            if present.is_empty() {
                self.note(place, format_args!("no TensorRT library in {}", folder.display()));
            }
            present.iter().find_map(|path| self.file(place, path))
        })
    }

    fn path(&mut self, place: &str, path: &Path) -> Option<TensorRt> {
        // The loader would look a bare name up on its own path.
        let path = std::path::absolute(path).unwrap_or(path.to_owned());
        if path.is_dir() { self.folders(place, vec![path]) } else { self.file(place, &path) }
    }

    fn system(&mut self) -> Option<TensorRt> {
        LIBRARIES.iter().find_map(|name| self.file("the system loader", Path::new(name)))
    }

    fn failure(self, advice: &str) -> Error {
        Error::Load(format!("found no usable TensorRT. Looked in:{}{advice}", self.report))
    }
}

pub(super) fn at(path: &Path) -> Result<TensorRt> {
    let mut search = Search::default();
    search.path("the given path", path).ok_or_else(|| search.failure(""))
}

pub(super) fn first_usable() -> Result<TensorRt> {
    let mut search = Search::default();
    if let Some(path) = env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
        return search.path(VARIABLE, path.as_ref()).ok_or_else(|| search.failure("\nUnset it to search elsewhere."));
    }
    search.note(VARIABLE, "not set");
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    let environments = environments.flat_map(|root| matching(root.as_ref(), "lib/python*/site-packages")).collect();
    let mut installed = TensorRt::install_folder().map(|root| matching(&root, "[!.]*")).unwrap_or_default();
    installed.sort_by_key(|folder| !folder.ends_with(PREFERRED_INSTALL));
    let found = (search.system())
        .or_else(|| search.folders("the active Python environment", environments))
        .or_else(|| search.folders("installed by `trtsmith setup`", installed))
        // Last, because starting Python takes longer than building a small plan.
        .or_else(|| search.folders("the packages of python3", python_packages()));
    found.ok_or_else(|| {
        search.failure(&format!("\nRun `trtsmith setup` to install one, or set {VARIABLE} to its folder."))
    })
}

fn matching(root: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&root.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten().collect()
}

fn python_packages() -> Vec<PathBuf> {
    let script = "import sys; print(*(path for path in sys.path if path.endswith('-packages')), sep='\\n')";
    let output = Command::new("python3").args(["-c", script]).stdin(Stdio::null()).output();
    let text = output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    text.lines().filter(|line| !line.is_empty()).map(PathBuf::from).collect()
}
