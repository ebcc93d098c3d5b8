//! Why a request failed, in words that hold no key, no signature and no query.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io, iter};

use http::StatusCode;

#[derive(Clone, Debug)]
pub enum Failure {
    /// With the store's own word for it, such as `NoSuchKey`.
    Status(StatusCode, Option<String>),
    /// No whole answer came.
    Broken(String),
    /// The range begins beyond the object's end.
    PastTheEnd,
    /// The answer was the whole object.
    IgnoresRange,
    /// The bucket is in this region.
    InRegion(String),
    Changed,
    /// Of a request for credentials.
    Credentials(Box<Self>),
    GaveUp(Duration, Box<Self>),
    CannotList,
    Other(String),
}

impl Failure {
    /// Whether the same request may well succeed later. A source of credentials that has never
    /// answered is more likely not there, as on a machine outside any cloud.
    pub fn may_pass(&self, has_ever_answered: bool) -> bool {
        match self {
            Self::Status(status, code) => {
                matches!(status.as_u16(), 408 | 429 | 500 | 502..)
                    || code.as_deref() == Some("RequestTimeout")
            }
            Self::Broken(_) => true,
            Self::Credentials(cause) if matches!(**cause, Self::Broken(_)) => has_ever_answered,
            Self::Credentials(cause) => cause.may_pass(has_ever_answered),
            _ => false,
        }
    }

    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Status(StatusCode::NOT_FOUND, code) if !names_no_bucket(code))
    }

    pub fn is_denial(&self) -> bool {
        matches!(self, Self::Status(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _))
    }
}

fn names_no_bucket(code: &Option<String>) -> bool {
    matches!(code.as_deref(), Some("NoSuchBucket" | "ContainerNotFound"))
}

/// `error` and its causes, outermost first.
pub fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

impl From<object_store::Error> for Failure {
    /// The library wraps what the transport has said.
    fn from(error: object_store::Error) -> Self {
        let own = causes(&error).find_map(|cause| cause.downcast_ref::<Self>());
        own.cloned().unwrap_or_else(|| Self::Other(error.to_string()))
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure {
            _ if failure.is_missing() => io::ErrorKind::NotFound,
            _ if failure.is_denial() => io::ErrorKind::PermissionDenied,
            Failure::GaveUp(..) | Failure::Credentials(_) => io::ErrorKind::NotConnected,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, failure)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status, code) => {
                write!(f, "the server answered {status}")?;
                if let Some(code) = code {
                    write!(f, " ({code})")?;
                }
                if self.is_denial() {
                    f.write_str(
                        "; check the credentials and what they may read and list, or give \
                         --anonymous for public data",
                    )?;
                } else if *status == StatusCode::NOT_FOUND {
                    f.write_str("; check the name, and that it has not been deleted")?;
                }
                Ok(())
            }
            Self::Broken(cause) | Self::Other(cause) => f.write_str(cause),
            Self::PastTheEnd => f.write_str("the object ends before the range"),
            Self::IgnoresRange => f.write_str(
                "the server ignores Range, and sends the whole object; use one that honours it, or \
                 fetch the file once with 'pipe:curl -fsS URL'",
            ),
            Self::InRegion(region) => write!(f, "the bucket is in {region}; set AWS_REGION"),
            Self::Changed => f.write_str(
                "the object changed during the run, and no byte of its new version was used; \
                 restore it, then resume",
            ),
            Self::Credentials(cause) => write!(
                f,
                "found no credentials ({cause}); set them up as for the store's own tools, or give \
                 --anonymous for public data"
            ),
            Self::GaveUp(time, last) => write!(
                f,
                "the store has failed for {:.1} s, last with: {last}; check the endpoint and the \
                 network, or raise --timeout to wait out longer outages",
                time.as_secs_f64()
            ),
            Self::CannotList => f.write_str(
                "a web server cannot list a folder; name the files, as with part_{0..9}.bin",
            ),
        }
    }
}

impl Error for Failure {}
