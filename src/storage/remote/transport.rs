//! One HTTP request, and what its answer means.
//!
//! `object_store` signs requests and parses answers, and sends them through here. Its own errors
//! quote URLs and bodies, which can hold keys, and hide the status. So all but success becomes a
//! [`Failure`] before the library sees it.

use std::env;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use http::header::{CONTENT_RANGE, HeaderValue};
use http::{Extensions, StatusCode};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};

use super::failure::{Failure, causes};
use super::odd_keys::without_odd_keys;
use crate::base::progress::traffic::{FETCHED_BYTES, REQUESTS};

const TIME_TO_CONNECT: Duration = Duration::from_secs(5);
/// Outside a cloud, nothing answers at its metadata service's address.
const TIME_FOR_CREDENTIALS: Duration = Duration::from_secs(5);
/// Of a page of a listing, or of credentials.
const LONGEST_DOCUMENT: u64 = 64 << 20;
const LONGEST_ERROR: u64 = 64 << 10;

/// Goes with each request for data. One without it is the library's own, for credentials.
#[derive(Clone, Default)]
pub struct Errand {
    /// The length of the range, if one is asked for.
    pub range_len: Option<u64>,
    /// In place of the library's, which has no query.
    pub url: Option<String>,
}

impl From<Errand> for Extensions {
    fn from(errand: Errand) -> Self {
        let mut extensions = Self::new();
        extensions.insert(errand);
        extensions
    }
}

/// A clone shares the pool of connections.
#[derive(Clone, Debug)]
pub struct Transport(reqwest::Client);

impl Transport {
    /// A request fails once nothing has come for `longest_silence`.
    pub fn new(longest_silence: Duration) -> Result<Self, Failure> {
        let client = reqwest::Client::builder()
            .user_agent(concat!("pretrain_loader/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(tls())
            // A redirect would otherwise tell the next server the signed URL.
            .referer(false)
            .connect_timeout(TIME_TO_CONNECT.min(longest_silence))
            .read_timeout(longest_silence)
            // S3 closes a connection that has been idle for about 20 s.
            .pool_idle_timeout(Duration::from_secs(15))
            .build();
        client.map(Self).map_err(broken)
    }

    async fn send(
        &self,
        request: HttpRequest,
        errand: Option<&Errand>,
    ) -> Result<HttpResponse, Failure> {
        let (parts, body) = request.into_parts();
        let url = errand.and_then(|errand| errand.url.clone()).unwrap_or(parts.uri.to_string());
        let mut request = self.0.request(parts.method, url).headers(parts.headers);
        if errand.is_none() {
            let body = body.as_bytes().cloned().unwrap_or_default();
            request = request.body(body).timeout(TIME_FOR_CREDENTIALS);
        }
        REQUESTS.fetch_add(1, Relaxed);
        let mut response = request.send().await.map_err(broken)?;
        let mut status = response.status();
        if !status.is_success() {
            return Err(refusal(response).await);
        }

        let range_len = errand.and_then(|errand| errand.range_len);
        let mut headers = response.headers().clone();
        if let Some(range_len) = range_len.filter(|_| status != StatusCode::PARTIAL_CONTENT) {
            // rclone sends a range under the status 200. And any server may send the whole of an
            // object that lies within the range.
            if !headers.contains_key(CONTENT_RANGE) {
                headers.insert(CONTENT_RANGE, whole_range(response.content_length(), range_len)?);
            }
            status = StatusCode::PARTIAL_CONTENT;
        }
        let mut body = read_body(&mut response, range_len.unwrap_or(LONGEST_DOCUMENT)).await?;
        let is_listing = errand.is_some() && range_len.is_none();
        if is_listing {
            body = without_odd_keys(&String::from_utf8_lossy(&body)).into();
        }
        headers.insert(http::header::CONTENT_LENGTH, body.len().into());
        let mut answer = HttpResponse::new(body.into());
        *answer.status_mut() = status;
        *answer.headers_mut() = headers;
        Ok(answer)
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let errand = request.extensions().get::<Errand>().cloned();
        self.send(request, errand.as_ref()).await.map_err(|failure| {
            let failure =
                if errand.is_some() { failure } else { Failure::Credentials(failure.into()) };
            // The library tries no request of this kind again.
            HttpError::new(HttpErrorKind::Unknown, failure)
        })
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

/// It trusts what the system does, or `SSL_CERT_FILE`, and `AWS_CA_BUNDLE` too.
fn tls() -> rustls::ClientConfig {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(bundle) = env::var_os("AWS_CA_BUNDLE") {
        let found = rustls_native_certs::load_certs_from_paths(Some(bundle.as_ref()), None);
        roots.add_parsable_certificates(found.certs);
    }
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, which no store requires")]
    let ciphers = rustls::crypto::ring::default_provider();
    rustls::ClientConfig::builder_with_provider(Arc::new(ciphers))
        .with_safe_default_protocol_versions()
        .expect("ring has the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
}

fn whole_range(object_len: Option<u64>, range_len: u64) -> Result<HeaderValue, Failure> {
    match object_len {
        Some(0) => Err(Failure::PastTheEnd),
        Some(len) if len <= range_len => {
            Ok(format!("bytes 0-{}/{len}", len - 1).try_into().expect("it is ASCII"))
        }
        _ => Err(Failure::IgnoresRange),
    }
}

async fn read_body(response: &mut reqwest::Response, most: u64) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::with_capacity(response.content_length().unwrap_or(0).min(most) as usize);
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        if (body.len() + chunk.len()) as u64 > most {
            return Err(Failure::Other(format!("the answer is over the {most} bytes expected")));
        }
        body.extend_from_slice(&chunk);
        // A store that only ever refuses is making no progress.
        if response.status().is_success() {
            FETCHED_BYTES.fetch_add(chunk.len() as u64, Relaxed);
        }
    }
    Ok(body)
}

async fn refusal(mut response: reqwest::Response) -> Failure {
    let body = read_body(&mut response, LONGEST_ERROR).await.unwrap_or_default();
    let code = code_in(&String::from_utf8_lossy(&body));
    let status = response.status();
    let region = response.headers().get("x-amz-bucket-region").and_then(|name| name.to_str().ok());
    let is_misdirected =
        status.is_redirection() || code.as_deref() == Some("AuthorizationHeaderMalformed");
    match region.filter(|region| is_misdirected && is_one_word(region)) {
        Some(region) => Failure::InRegion(region.to_owned()),
        None if status == StatusCode::RANGE_NOT_SATISFIABLE => Failure::PastTheEnd,
        None => Failure::Status(status, code),
    }
}

/// All three stores give one in XML. The rest of the body may quote the key and the signature.
fn code_in(body: &str) -> Option<String> {
    let (code, _) = body.split_once("<Code>")?.1.split_once("</Code>")?;
    is_one_word(code).then(|| code.to_owned())
}

fn is_one_word(text: &str) -> bool {
    text.len() <= 64 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// The innermost cause says what happened, such as "Connection refused".
fn broken(error: reqwest::Error) -> Failure {
    let host = error.url().map(|url| format!(" from {}", url.origin().ascii_serialization()));
    let error = error.without_url();
    let cause = causes(&error).last().expect("it is the first").to_string();
    if error.is_builder() || error.is_redirect() {
        return Failure::Other(format!("{cause}; check the URL and the endpoint"));
    }
    Failure::Broken(format!("no whole answer{}: {cause}", host.unwrap_or_default()))
}
