//! Downloading one file. Every error ends with what to do.

use std::fmt::Display;
use std::io::Read;
use std::thread;
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use ureq::{AgentBuilder, OrAnyStatus, Proxy, Response};

use super::environment;
use crate::base::progress::Heartbeat;

/// Twice the largest tokenizer. Parsed, a file can take 16 times its size.
pub const MOST_BYTES: u64 = 64 << 20;
const MOST_REDIRECTS: usize = 10;
/// The seconds before each further try, if the hub does not say.
const PAUSES: [u64; 5] = [1, 2, 4, 8, 8];
/// The hub counts requests over 5 minutes.
const LONGEST_PAUSE: u64 = 600;

enum Failure {
    Lasting(String),
    /// With the seconds that the hub asked for.
    Passing(String, Option<u64>),
}

/// The JSON or the Jinja template at `url`, or `None` if there is no such file. `timeout` is for
/// each read.
pub fn download(
    url: &str,
    timeout: Duration,
    heartbeat: &Heartbeat,
) -> Result<Option<Vec<u8>>, String> {
    let mut pauses = PAUSES.into_iter();
    loop {
        let answer = follow(url, timeout)
            .and_then(|response| contents(response, heartbeat))
            .and_then(|file| file.map(|bytes| checked(url, bytes)).transpose());
        let (problem, asked) = match answer {
            Ok(json) => return Ok(json),
            Err(Failure::Lasting(problem)) => return Err(problem),
            Err(Failure::Passing(problem, asked)) => (problem, asked),
        };
        let pause = pauses.next().map(|usual| asked.unwrap_or(usual));
        let Some(seconds) = pause.filter(|&seconds| seconds <= LONGEST_PAUSE) else {
            return Err(format!("{problem}; try again later"));
        };
        log::warn!("the hub gave {problem}; trying again in {seconds} s");
        let started = Instant::now();
        while started.elapsed().as_secs() < seconds {
            thread::sleep(Duration::from_millis(20));
            heartbeat.beat().map_err(|cancelled| cancelled.to_string())?;
        }
    }
}

/// Redirects are followed here, since each host may have another proxy, and only the hub's own gets
/// the token.
fn follow(first: &str, timeout: Duration) -> Result<Response, Failure> {
    let parsed = ureq::get(first).request_url().map_err(|cause| {
        Failure::Lasting(format!(
            "{cause}; set HF_ENDPOINT to a URL such as https://huggingface.co"
        ))
    })?;
    let mut url = parsed.as_url().clone();
    let hub = url.origin();
    for _ in 0..MOST_REDIRECTS {
        let mut agent = AgentBuilder::new().redirects(0).timeout_read(timeout);
        let host = url.host_str().unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or_default();
        if let Some(proxy) = environment::proxy_for(url.scheme(), host, port) {
            let unusable =
                |cause| Failure::Lasting(format!("{cause}; correct the proxy's address"));
            agent = agent.proxy(Proxy::new(proxy).map_err(unusable)?);
        }
        let mut request = agent.build().request_url("GET", &url);
        if let Some(token) = environment::token().filter(|_| url.origin() == hub) {
            request = request.set("Authorization", &format!("Bearer {token}"));
        }
        let response = request.call().or_any_status().map_err(network)?;
        match response.header("Location") {
            Some(next) if (300..400).contains(&response.status()) => {
                url = url.join(next).map_err(network)?;
            }
            _ => return Ok(response),
        }
    }
    Err(network("too many redirects"))
}

fn contents(response: Response, heartbeat: &Heartbeat) -> Result<Option<Vec<u8>>, Failure> {
    match response.status() {
        200 => {}
        404 => return Ok(None),
        status @ (401 | 403) => {
            let fix = "check the name, set HF_TOKEN if the model is gated or private";
            return Err(Failure::Lasting(format!("status {status}; {fix}")));
        }
        status @ (408 | 429 | 500 | 502 | 503 | 504) => {
            return Err(Failure::Passing(format!("status {status}"), asked_pause(&response)));
        }
        status => return Err(network(format!("status {status}"))),
    }
    let mut body = response.into_reader();
    let mut json = Vec::new();
    let broken = |cause| Failure::Passing(format!("a broken answer ({cause})"), None);
    while body.by_ref().take(64 << 10).read_to_end(&mut json).map_err(broken)? > 0 {
        if json.len() as u64 > MOST_BYTES {
            let problem = format!("it is over {} MiB; check the name", MOST_BYTES >> 20);
            return Err(Failure::Lasting(problem));
        }
        heartbeat.beat().map_err(|cancelled| Failure::Lasting(cancelled.to_string()))?;
    }
    Ok(Some(json))
}

/// A proxy's page must not be kept.
fn checked(url: &str, bytes: Vec<u8>) -> Result<Vec<u8>, Failure> {
    if url.ends_with(".jinja") {
        let has_tags = memchr::memmem::find(&bytes, b"{%").is_some();
        return if has_tags { Ok(bytes) } else { Err(network("the answer is not a template")) };
    }
    match serde_json::from_slice(&bytes) {
        Ok(IgnoredAny) => Ok(bytes),
        Err(cause) => Err(network(format!("the answer is not JSON ({cause})"))),
    }
}

/// From `Retry-After: 55`, or from `RateLimit: "api";r=0;t=55` once no request remains.
fn asked_pause(response: &Response) -> Option<u64> {
    let limit = response.header("RateLimit").filter(|_| response.status() == 429);
    let until_reset = || limit?.split(';').find_map(|part| part.trim().strip_prefix("t="));
    response.header("Retry-After").or_else(until_reset)?.trim().parse().ok()
}

fn network(cause: impl Display) -> Failure {
    Failure::Lasting(format!("{cause}; check the network"))
}
