//! `pipe:` against a real S3 server on loopback. It needs rclone 1.65 or later on the path.

use std::net::TcpListener;

use crate::support::*;

const TARS: usize = 6;

fn text(folder: &Folder, name: &str) -> String {
    String::from_utf8(folder.read(name)).unwrap()
}

#[test]
#[ignore = "needs rclone"]
fn objects_are_fetched_once_and_a_broken_transfer_leaves_nothing() {
    let folder = Folder::new();
    for nth in 0..TARS {
        // Too large for the sockets' buffers, so that the server is needed to the end.
        let documents = vec![skewed_tokens(1 << 20, nth as i64); 4];
        folder.webdataset(&format!("store/bucket/{nth}.tar"), "npy", &documents, npy_of);
    }
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let remote = format!(
        "type = s3\nprovider = Rclone\nendpoint = http://{address}\naccess_key_id = {KEY_ID}\nsecret_access_key = {SECRET_KEY}"
    );
    folder.write("rclone.conf", format!("[store]\n{remote}\n"));
    let command = "rclone cat --config rclone.conf --retries 1 --low-level-retries 1 --buffer-size 0 store:bucket/{0..5}.tar";
    folder.write(
        "plan.toml",
        format!("data_path = 'pipe:{command}'\ncache_dir = 'cache'\ntrain_iters = 3"),
    );
    let job = |flags: &str| {
        folder
            .mpirun(4, &format!("--config plan.toml {flags}"))
            .after("unset AWS_CA_BUNDLE; export NO_PROXY=127.0.0.1")
    };

    let serve = |log| Store::rclone_at(address.clone(), &folder.path("store"), &folder.path(log));

    let server = serve("first.log");
    let running = job("").after("export RCLONE_BWLIMIT=500k").start();
    let has_begun = |file: std::fs::DirEntry| file.metadata().is_ok_and(|file| file.len() > 0);
    let cache = || folder.path("cache").read_dir().into_iter().flatten().flatten();
    wait_until(|| cache().any(has_begun), || text(&folder, "first.log"));
    drop(server);
    running.finish().fails(1, &["pipe:rclone cat", "exit status", "to stderr"]);
    assert_eq!(folder.list("cache"), [""; 0]);

    let _server = serve("second.log");
    job("--trace fetched").json();
    job("").json();
    let log = text(&folder, "second.log");
    assert_eq!(log.matches("GET OBJECT").count(), TARS, "{log}");
    folder.alone("--data-path store/bucket --train-iters 3 --trace plain").json();
    assert_eq!(folder.trace("fetched").steps("train"), folder.trace("plain").steps("train"));
}
