//! Files from the Hugging Face Hub, kept in the cache that its own clients use.
//!
//! The `hf-hub` crate does not fit: 0.5 fails behind mirrors and private certificate authorities, and 1.0 brings an
//! async runtime and some 250 crates.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use ureq::tls::{RootCerts, TlsConfig};

use crate::atomic::{self, Replacement};
use crate::{Error, Result};

pub(super) struct Repository {
    name: String,
    revision: String,
    /// This repository's folder in the cache.
    cache: PathBuf,
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn home() -> PathBuf {
    setting("HF_HOME").map_or_else(|| dirs::cache_dir().unwrap_or_default().join("huggingface"), PathBuf::from)
}

/// Whether it is safe as one part of a path and of a URL.
fn is_plain(part: &str) -> bool {
    !part.is_empty() && !part.starts_with('.') && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl Repository {
    pub fn new(source: &str) -> Result<Repository, &'static str> {
        let (name, revision) = source.split_once('@').unwrap_or((source, "main"));
        if name.split('/').count() > 2 || !name.split('/').chain([revision]).all(is_plain) {
            return Err("a Hub model is written hf:OWNER/NAME or hf:OWNER/NAME@REVISION");
        }
        let hub = setting("HF_HUB_CACHE").map_or_else(|| home().join("hub"), PathBuf::from);
        let cache = hub.join(format!("models--{}", name.replace('/', "--")));
        Ok(Repository { name: name.to_owned(), revision: revision.to_owned(), cache })
    }

    /// The first of `files` that is in the cache, or else the first that the Hub has.
    pub fn first_of(&self, files: &[&str]) -> Result<PathBuf> {
        let fail = |reason: String| Error::file(Path::new(&format!("hf:{}", self.name)), reason);
        // All files come from the commit that the first did.
        let pinned = fs::read_to_string(self.cache.join("refs").join(&self.revision)).ok();
        let revision = pinned.as_deref().map_or(&*self.revision, str::trim);
        let cached = files.iter().map(|file| self.cache.join("snapshots").join(revision).join(file));
        if let Some(path) = cached.into_iter().find(|path| path.is_file()) {
            return Ok(path);
        }
        if setting("HF_HUB_OFFLINE").is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase())) {
            return Err(fail(format!("{} is not in {}, and HF_HUB_OFFLINE is set", files[0], self.cache.display())));
        }
        for file in files {
            match self.download(revision, file) {
                Err(error) if matches!(error.downcast_ref(), Some(ureq::Error::StatusCode(404))) => {}
                outcome => return outcome.map_err(|error| fail(format!("cannot download {file}: {error}"))),
            }
        }
        Err(fail(format!("the Hub has no such model, or the model has no {}", files[0])))
    }

    fn download(&self, revision: &str, file: &str) -> Result<PathBuf, Box<dyn std::error::Error>> {
        #[allow(deprecated, reason = "the other provider needs a far longer C build")]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(crypto);
        let config =
            ureq::Agent::config_builder().tls_config(tls.build()).timeout_connect(Some(Duration::from_secs(30)));
        // The token follows a redirect within the Hub, but not one to its storage.
        let agent = config.redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost).build().new_agent();
        let endpoint = setting("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let token = setting("HF_TOKEN").or_else(|| fs::read_to_string(home().join("token")).ok());
        let request = |method, revision: &str, redirects| -> Result<_, Box<dyn std::error::Error>> {
            let url = format!("{}/{}/resolve/{revision}/{file}", endpoint.trim_end_matches('/'), self.name);
            let request = ureq::http::Request::builder().method(method).uri(url);
            let request = token
                .iter()
                .fold(request, |request, token| request.header("Authorization", format!("Bearer {}", token.trim())));
            Ok(agent.run(agent.configure_request(request.body(())?).max_redirects(redirects).build())?)
        };

        let head = request("HEAD", revision, 0)?;
        let commit = head.headers().get("x-repo-commit").and_then(|commit| commit.to_str().ok());
        // A renamed repository answers with a redirect alone, and is then cached under the revision's name.
        let commit = commit.filter(|commit| is_plain(commit)).unwrap_or(revision);
        let path = self.cache.join("snapshots").join(commit).join(file);
        fs::create_dir_all(path.parent().unwrap_or(&self.cache))?;
        tracing::info!("downloading {file} of {}", self.name);
        let mut download = Replacement::of(&path)?;
        io::copy(&mut request("GET", commit, 10)?.into_body().into_reader(), &mut download)?;
        atomic::commit([download])?;
        if commit != revision {
            fs::create_dir_all(self.cache.join("refs"))?;
            fs::write(self.cache.join("refs").join(&self.revision), commit)?;
        }
        Ok(path)
    }
}
