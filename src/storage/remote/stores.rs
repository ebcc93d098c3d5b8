//! Each store's endpoint and credentials, found where its own tools find them.

use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::http::HttpBuilder;
use object_store::list::PaginatedListStore;
use object_store::{ObjectStore, RetryConfig, StaticCredentialProvider};

use super::aws_profile::{Profile, ProfileCredentials};
use super::failure::Failure;
use super::transport::Transport;
use crate::base::url::Scheme;
use crate::storage::connection::Connection;
use crate::storage::environment::variable;

/// The library's client for one bucket.
pub struct Store {
    pub objects: Arc<dyn ObjectStore>,
    /// `None` for a web server.
    pub listings: Option<Arc<dyn PaginatedListStore>>,
}

impl Store {
    /// It sends nothing yet. `region` is S3's own word on where the bucket is.
    pub fn new(
        scheme: Scheme,
        connection: &Connection,
        transport: Transport,
        region: Option<&str>,
    ) -> Result<Self, Failure> {
        // `retry.rs` does that, for every kind of request alike.
        let once = RetryConfig { max_retries: 0, ..RetryConfig::default() };
        let root = &connection.root;
        Ok(match scheme {
            Scheme::S3 => {
                let builder = s3(connection, region)?.with_url(root);
                Self::of(builder.with_retry(once).with_http_connector(transport).build()?)
            }
            Scheme::Google => {
                let builder = google(connection).with_url(root);
                Self::of(builder.with_retry(once).with_http_connector(transport).build()?)
            }
            Scheme::Azure => {
                let builder = azure(connection)?.with_url(root);
                Self::of(builder.with_retry(once).with_http_connector(transport).build()?)
            }
            Scheme::Http => {
                let builder = HttpBuilder::new().with_url(root);
                let store = builder.with_retry(once).with_http_connector(transport).build()?;
                Self { objects: Arc::new(store), listings: None }
            }
        })
    }

    fn of(store: impl ObjectStore + PaginatedListStore) -> Self {
        let store = Arc::new(store);
        Self { objects: store.clone(), listings: Some(store) }
    }
}

fn s3(connection: &Connection, region: Option<&str>) -> Result<AmazonS3Builder, Failure> {
    let profile = Profile::read()?;
    let mut builder = AmazonS3Builder::from_env().with_skip_signature(connection.is_anonymous);

    let region = region.map(String::from).or_else(|| variable("AWS_REGION"));
    if let Some(region) =
        region.or_else(|| variable("AWS_DEFAULT_REGION")).or(profile.get("region"))
    {
        builder = builder.with_region(region);
    }
    let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
    match endpoints
        .iter()
        .find_map(|key| builder.get_config_value(key))
        .or(profile.get("endpoint_url"))
    {
        Some(endpoint) => {
            check_endpoint("AWS_ENDPOINT_URL", &endpoint)?;
            builder = builder.with_endpoint(endpoint);
        }
        // AWS prefers the bucket in the host's name, but its certificates allow no dot there.
        None => builder = builder.with_virtual_hosted_style_request(!connection.root.contains('.')),
    }

    let is_set = |name| variable(name).is_some();
    if connection.is_anonymous
        || is_set("AWS_ACCESS_KEY_ID")
        || is_set("AWS_WEB_IDENTITY_TOKEN_FILE")
    {
        return Ok(builder);
    }
    if profile.has_credentials() {
        return Ok(builder.with_credentials(Arc::new(ProfileCredentials::default())));
    }
    let is_in_container = is_set("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
        || is_set("AWS_CONTAINER_CREDENTIALS_FULL_URI");
    let may_not_ask =
        variable("AWS_EC2_METADATA_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"));
    if may_not_ask && !is_in_container {
        let looked = Failure::Other("AWS_ACCESS_KEY_ID is not set, and ~/.aws has none".into());
        return Err(Failure::Credentials(looked.into()));
    }
    Ok(match variable("AWS_EC2_METADATA_SERVICE_ENDPOINT") {
        Some(endpoint) => builder.with_metadata_endpoint(endpoint.trim_end_matches('/')),
        None => builder,
    })
}

fn google(connection: &Connection) -> GoogleCloudStorageBuilder {
    let mut builder = GoogleCloudStorageBuilder::from_env();
    let emulator = variable("STORAGE_EMULATOR_HOST");
    if let Some(host) = &emulator {
        let scheme = if host.contains("://") { "" } else { "http://" };
        builder = builder.with_base_url(&format!("{scheme}{}", host.trim_end_matches('/')));
    }
    if connection.is_anonymous || emulator.is_some() {
        // With some in hand, the library looks for no others.
        let unused = StaticCredentialProvider::new(GcpCredential { bearer: String::new() });
        builder = builder.with_credentials(Arc::new(unused)).with_skip_signature(true);
    }
    builder
}

/// The library knows its own names for these, and not those of `az`.
fn azure(connection: &Connection) -> Result<MicrosoftAzureBuilder, Failure> {
    let mut signatures = connection.secrets.values().filter_map(|secrets| secrets.query.clone());
    let in_url = signatures.next();
    if signatures.any(|other| Some(other) != in_url) {
        let advice = "give one that is good for the whole container";
        return Err(Failure::Other(format!("its URLs have different signatures; {advice}")));
    }
    let mut builder = MicrosoftAzureBuilder::from_env()
        .with_skip_signature(connection.is_anonymous && in_url.is_none());
    let connection_string = variable("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let part = |name: &str| {
        let mut parts = connection_string.split(';').filter_map(|part| part.trim().split_once('='));
        parts.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_owned())
    };
    let account = part("AccountName").or_else(|| variable("AZURE_STORAGE_ACCOUNT"));
    let in_other_cloud = account.as_ref().zip(part("EndpointSuffix"));
    let endpoint = part("BlobEndpoint")
        .or(in_other_cloud.map(|(account, suffix)| format!("https://{account}.blob.{suffix}")))
        .or_else(|| variable("AZURE_STORAGE_SERVICE_ENDPOINT"));
    if let Some(endpoint) = &endpoint {
        check_endpoint("Azure's endpoint", endpoint)?;
    }
    let key =
        part("AccountKey").or_else(|| variable("AZURE_STORAGE_KEY")).filter(|_| in_url.is_none());
    let has_logged_in =
        dirs::home_dir().is_some_and(|home| home.join(".azure/azureProfile.json").exists());
    for (key, value) in [
        // With a signature and an endpoint, the account has no name and needs none.
        (AzureConfigKey::AccountName, account.or(part("BlobEndpoint").map(|_| String::new()))),
        (AzureConfigKey::AccessKey, key),
        (AzureConfigKey::SasKey, in_url.or(part("SharedAccessSignature"))),
        (AzureConfigKey::Endpoint, endpoint),
        (AzureConfigKey::UseEmulator, part("UseDevelopmentStorage")),
        (AzureConfigKey::UseAzureCli, has_logged_in.then(|| "true".into())),
    ] {
        if let Some(value) = value {
            builder = builder.with_config(key, value);
        }
    }
    let has_account = builder.get_config_value(&AzureConfigKey::AccountName).is_some();
    if !has_account
        && builder.get_config_value(&AzureConfigKey::UseEmulator).as_deref() != Some("true")
        && !connection.root.contains('@')
    {
        let advice = "set AZURE_STORAGE_ACCOUNT or AZURE_STORAGE_CONNECTION_STRING";
        return Err(Failure::Other(format!("the storage account is not known; {advice}")));
    }
    Ok(builder)
}

/// The library panics when it signs a request for anything else.
fn check_endpoint(what: &str, endpoint: &str) -> Result<(), Failure> {
    let is_web_address = |url: reqwest::Url| matches!(url.scheme(), "http" | "https");
    if reqwest::Url::parse(endpoint).is_ok_and(is_web_address)
        && endpoint.parse::<http::Uri>().is_ok()
    {
        return Ok(());
    }
    let without_login = endpoint.rsplit('@').next().unwrap_or_default();
    Err(Failure::Other(format!(
        "{what} is '{without_login}'; expected one such as https://host:9000"
    )))
}
