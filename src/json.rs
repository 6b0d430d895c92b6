//! Reading the JSON files that come with checkpoints and plans.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::{Error, Result};

pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = std::fs::read_to_string(path).map_err(|error| Error::file(path, error))?;
    if text.starts_with("version https://git-lfs") {
        return Err(Error::file(path, "it is a Git LFS pointer; run `git lfs pull`"));
    }
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| Error::file(path, error))
}
