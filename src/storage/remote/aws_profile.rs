//! The profiles in `~/.aws`, which `object_store` does not read.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use ini::{Ini, ParseOption};
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::failure::Failure;
use crate::base::text::without_bom;
use crate::storage::disk;
use crate::storage::environment::variable;

const MOST_BYTES: u64 = 16 << 20;
/// Keys with no stated end are read again after this, since some other program may renew them.
const KEPT_FOR: Duration = Duration::from_secs(300);

/// The settings of `AWS_PROFILE`, or of the default one, from both files.
pub struct Profile {
    name: String,
    settings: HashMap<String, String>,
}

impl Profile {
    pub fn read() -> Result<Self, Failure> {
        let chosen = variable("AWS_PROFILE").or_else(|| variable("AWS_DEFAULT_PROFILE"));
        let name = chosen.clone().unwrap_or("default".into());
        let mut settings = HashMap::new();
        for file in
            [file("AWS_CONFIG_FILE", "config"), file("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
        {
            let Ok(text) = disk::read_text(&file, MOST_BYTES) else { continue };
            let as_written =
                ParseOption { enabled_quote: false, enabled_escape: false, ..Default::default() };
            let sections =
                Ini::load_from_str_opt(without_bom(&text), as_written).map_err(|cause| {
                    Failure::Other(format!(
                        "{}: line {} is not INI; mend it",
                        file.display(),
                        cause.line
                    ))
                })?;
            for title in [name.clone(), format!("profile {name}")] {
                let lines = sections.section_all(Some(title)).flatten();
                settings.extend(lines.map(|(key, value)| (key.to_lowercase(), value.to_owned())));
            }
        }
        if chosen.is_some() && name != "default" && settings.is_empty() {
            let problem =
                format!("AWS_PROFILE is {name}, but ~/.aws has no such profile; correct it");
            return Err(Failure::Other(problem));
        }
        Ok(Self { name, settings })
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.settings.get(key).filter(|value| !value.is_empty()).cloned()
    }

    pub fn has_credentials(&self) -> bool {
        self.command().is_some() || self.get("aws_access_key_id").is_some()
    }

    /// What prints its credentials, unless they are written in it. Roles and single sign-on are left
    /// to AWS's own program, which their users have.
    fn command(&self) -> Option<Command> {
        let needs_aws = ["role_arn", "sso_session", "sso_start_url", "login_session"];
        if needs_aws.iter().any(|key| self.get(key).is_some()) {
            let mut aws = Command::new("aws");
            aws.args(["configure", "export-credentials", &format!("--profile={}", self.name)]);
            return Some(aws);
        }
        let line =
            self.get("credential_process").filter(|_| self.get("aws_access_key_id").is_none())?;
        let mut shell = Command::new("sh");
        shell.args(["-c", &line]);
        Some(shell)
    }

    fn keys(&self) -> Result<Keys, String> {
        let Some(mut command) = self.command() else {
            let needed = |key| self.get(key).ok_or(format!("it has no {key}"));
            return Ok(Keys {
                access_key_id: needed("aws_access_key_id")?,
                secret_access_key: needed("aws_secret_access_key")?,
                session_token: self.get("aws_session_token"),
                expiration: None,
            });
        };
        let what = match command.get_program() == "aws" {
            true => "`aws configure export-credentials`",
            false => "its credential_process",
        };
        // What it prints may hold secrets, so none of that goes into an error.
        let output = command.stdin(Stdio::null()).output();
        let output = output.map_err(|cause| format!("cannot run {what}: {cause}"))?;
        if !output.status.success() {
            return Err(format!("{what} failed with {}, so try it by hand", output.status));
        }
        serde_json::from_slice(&output.stdout).map_err(|_| format!("{what} gave no keys in JSON"))
    }
}

fn file(named_by: &str, usual_name: &str) -> PathBuf {
    let usual = || dirs::home_dir().unwrap_or_default().join(".aws").join(usual_name);
    variable(named_by).map_or_else(usual, PathBuf::from)
}

/// As a `credential_process` prints them.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Keys {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<String>,
}

impl Keys {
    /// Halfway to their end.
    fn time_to_renew(&self) -> SystemTime {
        let now = SystemTime::now();
        let end =
            self.expiration.as_ref().and_then(|end| chrono::DateTime::parse_from_rfc3339(end).ok());
        let left = end.map(|end| SystemTime::from(end).duration_since(now).unwrap_or_default());
        now + left.map_or(KEPT_FOR, |left| left / 2)
    }
}

/// The profile's credentials, renewed for as long as the job runs.
#[derive(Default)]
pub struct ProfileCredentials(Arc<Mutex<Option<Current>>>);

struct Current {
    credential: Arc<AwsCredential>,
    renew_at: SystemTime,
}

#[async_trait]
impl CredentialProvider for ProfileCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut current = Arc::clone(&self.0).lock_owned().await;
        if let Some(Current { credential, renew_at }) = &*current
            && SystemTime::now() < *renew_at
        {
            return Ok(Arc::clone(credential));
        }
        // It takes the lock along, so its work is kept even if this request is called off.
        let renew = move || {
            let profile = Profile::read()?;
            let keys = profile.keys().map_err(|problem| {
                Failure::Other(format!("in the AWS profile {}, {problem}", profile.name))
            })?;
            let renew_at = keys.time_to_renew();
            let Keys {
                access_key_id: key_id, secret_access_key: secret_key, session_token, ..
            } = keys;
            let credential = Arc::new(AwsCredential { key_id, secret_key, token: session_token });
            *current = Some(Current { credential: Arc::clone(&credential), renew_at });
            Ok(credential)
        };
        tokio::task::spawn_blocking(renew).await?.map_err(|failure: Failure| {
            let source = Box::new(Failure::Credentials(failure.into()));
            object_store::Error::Generic { store: "S3", source }
        })
    }
}

impl fmt::Debug for ProfileCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ProfileCredentials")
    }
}
