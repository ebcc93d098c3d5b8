//! Files of a model on the Hugging Face hub, under the variables that its own programs use.

use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use serde::de::IgnoredAny;
use ureq::{AgentBuilder, RedirectAuthHeaders};

use super::disk;
use crate::base::progress::Heartbeat;
use crate::base::{Error, ErrorKind, Result};

/// Several times the largest tokenizer.
pub const MOST_BYTES: u64 = 256 << 20;

/// The path of a JSON `file` of the model `name`, or `None` if the hub has no such file. What our
/// cache or Hugging Face's has needs no network, and does not change when the hub's copy does.
pub fn fetch(
    name: &str,
    file: &str,
    cache_folder: &Path,
    timeout: Duration,
    heartbeat: &Heartbeat,
) -> Result<Option<PathBuf>> {
    let own = cache_folder.join("hub").join(name).join(file);
    let cached =
        || own.is_file().then(|| own.clone()).or_else(|| in_hugging_faces_cache(name, file));
    if let Some(path) = heartbeat.on(own.display().to_string(), cached) {
        return Ok(Some(path));
    }
    let what = format!("{file} of {name} on the hub");
    let json = heartbeat.on(what.clone(), || download(name, file, timeout, heartbeat)).map_err(
        |problem| {
            let fix = "or download it elsewhere and give --tokenizer its path";
            Error::new(ErrorKind::File, format!("cannot fetch {what}: {problem}, {fix}"))
        },
    )?;
    let Some(json) = json else { return Ok(None) };
    keep(&own, &json).map_err(|cause| Error::io("write", &own, &cause))?;
    Ok(Some(own))
}

fn in_hugging_faces_cache(name: &str, file: &str) -> Option<PathBuf> {
    let cache =
        variable("HF_HUB_CACHE").map(PathBuf::from).or_else(|| Some(home()?.join("hub")))?;
    let model = cache.join(format!("models--{}", name.replace('/', "--")));
    let commit = fs::read_to_string(model.join("refs/main")).ok()?;
    Some(model.join("snapshots").join(commit.trim()).join(file)).filter(|path| path.is_file())
}

/// An error ends with what to do.
fn download(
    name: &str,
    file: &str,
    timeout: Duration,
    heartbeat: &Heartbeat,
) -> Result<Option<Vec<u8>>, String> {
    let is_true = |value: String| ["1", "true", "on", "yes"].contains(&&*value.to_lowercase());
    if variable("HF_HUB_OFFLINE").is_some_and(is_true) {
        return Err("it is in no cache; unset HF_HUB_OFFLINE".into());
    }
    let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let agent = AgentBuilder::new()
        .try_proxy_from_env(true)
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .timeout_read(timeout);
    let url = format!("{}/{name}/resolve/main/{file}", endpoint.trim_end_matches('/'));
    let mut request = agent.build().get(&url);
    let saved_token = || fs::read_to_string(home()?.join("token")).ok();
    if let Some(token) = variable("HF_TOKEN").or_else(saved_token) {
        request = request.set("Authorization", &format!("Bearer {}", token.trim()));
    }

    let network = |cause: &dyn Display| format!("{cause}; check the network");
    let mut body = match request.call() {
        Ok(response) => response.into_reader().take(MOST_BYTES),
        Err(ureq::Error::Status(404, _)) => return Ok(None),
        Err(ureq::Error::Status(status @ (401 | 403), _)) => {
            let fix = "check the name, set HF_TOKEN if the model is gated or private";
            return Err(format!("status {status}; {fix}"));
        }
        Err(cause) => return Err(network(&cause)),
    };
    let mut json = Vec::new();
    while body.by_ref().take(64 << 10).read_to_end(&mut json).map_err(|cause| network(&cause))? > 0
    {
        heartbeat.beat().map_err(|cancelled| cancelled.to_string())?;
    }
    // A proxy's page must not be kept.
    match serde_json::from_slice(&json) {
        Ok(IgnoredAny) => Ok(Some(json)),
        Err(cause) => Err(network(&format!("the answer is not JSON ({cause})"))),
    }
}

fn keep(path: &Path, json: &[u8]) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    disk::replace(path, json)
}

fn home() -> Option<PathBuf> {
    variable("HF_HOME").map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("huggingface")))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
