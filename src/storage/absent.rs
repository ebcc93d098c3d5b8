//! What stands in for `remote/` in a build without the feature `object-store`.

use super::connection::Connection;
use crate::base::{Error, Result};

pub fn connect(connection: Connection) -> Result<()> {
    Err(Error::settings(format!(
        "{} is a URL, but this build reads none; build it with the feature object-store",
        connection.root
    )))
}
