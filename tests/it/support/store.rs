//! S3 servers on loopback. Jobs get their endpoint and dummy keys, and may ask no metadata service.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::{Folder, Job, wait_until};

pub const KEY_ID: &str = "DUMMYKEYID";
pub const SECRET_KEY: &str = "dummy-secret-key";

/// It serves a folder as `s3://bucket`, until it is dropped.
pub struct Store {
    server: Child,
    /// Such as `127.0.0.1:9000`.
    pub address: String,
}

impl Store {
    /// `tests/slow-store`, with these flags, over the folder's `bucket`.
    pub fn slow(folder: &Folder, flags: &str) -> Self {
        fs::create_dir_all(folder.path("bucket")).unwrap();
        let mut command = Command::new("python3");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/slow-store"));
        command.arg(folder.path("bucket")).args(flags.split_whitespace());
        let mut server = command.stdout(Stdio::piped()).spawn().expect("python3 is not installed");
        let mut endpoint = String::new();
        BufReader::new(server.stdout.take().unwrap()).read_line(&mut endpoint).unwrap();
        let address = endpoint.trim().strip_prefix("http://").expect("it did not start").into();
        Self { server, address }
    }

    /// A real server, which checks signatures, over the buckets in `root`. It needs rclone 1.65 or
    /// later on the path, and notes each request in `log`.
    pub fn rclone(root: &Path, log: &Path) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        Self::rclone_at(address, root, log)
    }

    pub fn rclone_at(address: String, root: &Path, log: &Path) -> Self {
        let mut command = Command::new("rclone");
        command.args(["serve", "s3", ".", "-vv", "--addr", &address]);
        command.args(["--auth-key", &format!("{KEY_ID},{SECRET_KEY}")]);
        command.env("RCLONE_CONFIG", "").current_dir(root).stderr(File::create(log).unwrap());
        let store = Self { server: command.spawn().expect("rclone is not installed"), address };
        wait_until(
            || TcpStream::connect(&store.address).is_ok(),
            || fs::read_to_string(log).unwrap(),
        );
        store
    }

    /// What the slow store has counted since this was last called.
    pub fn counts(&self) -> Value {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.write_all(b"GET /_stats?reset HTTP/1.0\r\n\r\n").unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

impl Job {
    pub fn with_store(self, store: &Store) -> Self {
        let keys = format!("export AWS_ACCESS_KEY_ID={KEY_ID} AWS_SECRET_ACCESS_KEY={SECRET_KEY}");
        self.with_endpoint_of(store).after(&keys)
    }

    /// With no keys but those in the folder's `.aws`.
    pub fn with_endpoint_of(self, store: &Store) -> Self {
        self.after("unset $(env | sed -n 's/^\\(AWS_[A-Z0-9_]*\\)=.*/\\1/p')").after(&format!(
            "export HOME=\"$PWD\" NO_PROXY=127.0.0.1 AWS_EC2_METADATA_DISABLED=true \
             AWS_ENDPOINT_URL=http://{}",
            store.address
        ))
    }
}
