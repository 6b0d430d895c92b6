//! A plan's companion: all that can be known about it without a GPU.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::atomic::{self, Replacement};
use crate::graph::Signature;
use crate::tensorrt::Refit;
use crate::{Error, Origin, Port, Profile, Result, StatePair};

const FORMAT: u32 = 1;

/// A plugin, as TensorRT's registry knows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct PluginId {
    pub name: String,
    pub version: String,
    pub namespace: String,
}

impl fmt::Display for PluginId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "::" };
        write!(f, "{}{separator}{} version {}", self.namespace, self.name, self.version)
    }
}

/// The contents of a plan's companion.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanInfo {
    format: u32,
    plan_bytes: u64,
    plan_blake3: String,
    origin: Origin,
    #[serde(flatten)]
    pub(crate) signature: Signature,
    profiles: Vec<Profile>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) plugins: Vec<PluginId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) refit: Option<Refit>,
}

impl PlanInfo {
    pub(crate) fn new(origin: Origin, signature: Signature, profiles: Vec<Profile>, plan: &blake3::Hasher) -> PlanInfo {
        let (plan_bytes, plan_blake3) = (plan.count(), plan.finalize().to_string());
        PlanInfo {
            format: FORMAT,
            plan_bytes,
            plan_blake3,
            origin,
            signature,
            profiles,
            plugins: Vec::new(),
            refit: None,
        }
    }

    pub(super) fn path_beside(plan: &Path) -> PathBuf {
        let mut name = plan.as_os_str().to_owned();
        name.push(".json");
        name.into()
    }

    /// Reads the companion of the plan at `plan`, without reading the plan.
    pub fn load(plan: impl AsRef<Path>) -> Result<PlanInfo> {
        crate::json::read_versioned(&PlanInfo::path_beside(plan.as_ref()), FORMAT)
    }

    pub(super) fn check_describes(&self, bytes: &[u8], plan: &Path) -> Result<()> {
        let problem = match bytes.len() as u64 {
            length if length != self.plan_bytes => format!("it has {length} bytes, not the {}", self.plan_bytes),
            _ if blake3::hash(bytes).to_string() != self.plan_blake3 => "it does not have the hash".into(),
            _ => return Ok(()),
        };
        let companion = PlanInfo::path_beside(plan);
        let advice = "It is damaged or was replaced: rebuild it, or remove a companion that is out of date";
        Err(Error::file(plan, format!("{problem} that {} records. {advice}", companion.display())))
    }

    /// Puts a written plan and this companion in place together.
    pub(crate) fn commit_with(&self, plan: Replacement, path: &Path) -> Result<()> {
        let path = PlanInfo::path_beside(path);
        let mut companion = Replacement::of(&path)?;
        let text = serde_json::to_string_pretty(self).map_err(|error| Error::file(&path, error))? + "\n";
        std::io::Write::write_all(&mut companion, text.as_bytes()).map_err(|error| Error::file(&path, error))?;
        atomic::commit([plan, companion])
    }

    /// The inputs, with their symbolic shapes.
    pub fn inputs(&self) -> &[Port] {
        &self.signature.inputs
    }

    /// The outputs, with their symbolic shapes.
    pub fn outputs(&self) -> &[Port] {
        &self.signature.outputs
    }

    /// The profiles, in TensorRT's order.
    pub fn profiles(&self) -> &[Profile] {
        &self.profiles
    }

    /// The inputs that are state, each with the output that gives its next value.
    pub fn states(&self) -> &[StatePair] {
        &self.signature.states
    }

    /// The plugins that must be registered before the plan is loaded.
    pub fn plugins(&self) -> &[PluginId] {
        &self.plugins
    }

    /// What built the plan.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub(crate) fn plan_hash(&self) -> &str {
        &self.plan_blake3
    }

    /// The plan's size.
    pub fn plan_bytes(&self) -> u64 {
        self.plan_bytes
    }
}

/// One fact a line, as `trtsmith inspect` prints it.
impl fmt::Display for PlanInfo {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut line = |label: &str, value: &dyn fmt::Display| writeln!(f, "{label:<10} {value}");
        self.inputs().iter().try_for_each(|port| line("input", port))?;
        self.outputs().iter().try_for_each(|port| line("output", port))?;
        for (index, profile) in self.profiles.iter().enumerate().filter(|(_, profile)| profile.ranges().count() > 0) {
            line(&format!("profile {index}"), profile)?;
        }
        for StatePair { input, output } in self.states() {
            line("state", &format_args!("{input}, whose next value is {output}"))?;
        }
        self.signature.narrowed.iter().try_for_each(|name| line("narrowed", &format_args!("{name}, from i64")))?;
        self.plugins.iter().try_for_each(|plugin| line("plugin", plugin))?;
        let Origin { trtsmith, tensorrt, tf32, labels, .. } = &self.origin;
        labels.iter().try_for_each(|(key, value)| line(key, value))?;
        line("built by", &format_args!("trtsmith {trtsmith} with {tensorrt}"))?;
        line("built for", &self.origin.target())?;
        let features = [
            (self.origin.fused, "kernels", "fused"),
            (self.origin.fast_math, "f16", "fast math"),
            (self.origin.version_compatible, "loads on", "later releases of the same major version"),
            (self.origin.hardware_compatible, "runs on", "compute capability 8.0 and later"),
            (self.refit.is_some(), "weights", "refittable"),
        ];
        features.iter().filter(|(is_set, ..)| *is_set).try_for_each(|(_, label, value)| line(label, value))?;
        self.origin.dla_core.iter().try_for_each(|core| line("DLA core", core))?;
        line("tf32", &if *tf32 { "allowed" } else { "off" })?;
        line("plan", &format_args!("{} bytes, blake3 {}", self.plan_bytes, self.plan_blake3))
    }
}
