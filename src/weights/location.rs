//! Finding a checkpoint's files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use super::hub::Repository;
use crate::dim::list;
use crate::{Error, Result};

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// The folder or repository that a checkpoint lies in.
pub(super) enum Location {
    Folder(PathBuf),
    Hub(Repository),
}

impl Location {
    /// Returns the location and the paths of all the safetensors files.
    pub fn find(source: &Path) -> Result<(Location, Vec<PathBuf>)> {
        let (location, entry) = if let Some(name) = source.to_str().and_then(|text| text.strip_prefix("hf:")) {
            let repository = Repository::new(name).map_err(|reason| Error::file(source, reason))?;
            let entry = repository.first_of(&[SINGLE, INDEX])?;
            (Location::Hub(repository), entry)
        } else if source.is_dir() {
            (Location::Folder(source.to_owned()), entry_in(source)?)
        } else {
            (Location::Folder(source.parent().unwrap_or(source).to_owned()), source.to_owned())
        };
        let is_index = entry.extension().is_some_and(|extension| extension == "json");
        let paths = if is_index { location.shards(&entry)? } else { vec![entry] };
        Ok((location, paths))
    }

    pub fn file(&self, name: &str) -> Result<PathBuf> {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(Error::file(name.as_ref(), "the name leads outside the checkpoint's folder"));
        }
        match self {
            Location::Folder(folder) => Ok(folder.join(name)),
            Location::Hub(repository) => repository.first_of(&[name]),
        }
    }

    fn shards(&self, index: &Path) -> Result<Vec<PathBuf>> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        let names: BTreeSet<String> = crate::json::read::<Index>(index)?.weight_map.into_values().collect();
        names.iter().map(|name| self.file(name)).collect()
    }
}

/// The file in a folder that is, or lists, the checkpoint.
fn entry_in(folder: &Path) -> Result<PathBuf> {
    let entries = folder.read_dir().map_err(|error| Error::file(folder, error))?;
    let visible = |name: &String| !name.starts_with('.');
    let names: BTreeSet<String> =
        entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).filter(visible).collect();
    // A pickle comes last, so that opening it explains what to do.
    let kinds: [&dyn Fn(&str) -> bool; 5] = [
        &|name| name == SINGLE,
        &|name| name == INDEX,
        &|name| name.ends_with(".safetensors.index.json"),
        &|name| name.ends_with(".safetensors"),
        &|name| name == "pytorch_model.bin" || name.ends_with(".pt") || name.ends_with(".pth"),
    ];
    for is_kind in kinds {
        match Vec::from_iter(names.iter().filter(|name| is_kind(name)))[..] {
            [] => {}
            [only] => return Ok(folder.join(only)),
            ref several => return Err(Error::file(folder, format!("it has no index; name one of {}", list(several)))),
        }
    }
    Err(Error::file(folder, "the folder has no safetensors file"))
}
