//! Tokenizers by name, from a hub on the loopback address.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use super::*;

const TOKENIZER: &str = "/some/words/resolve/main/tokenizer.json";

struct Request {
    path: String,
    has_token: bool,
    /// How many came before it.
    nth: usize,
}

struct Answer {
    status: u16,
    header: String,
    body: String,
}

impl Answer {
    fn bare(status: u16, header: &str) -> Self {
        Self { status, header: header.to_owned(), body: String::new() }
    }

    fn of(body: impl ToString) -> Self {
        Self { status: 200, header: "Server: test".to_owned(), body: body.to_string() }
    }
}

struct Server {
    address: String,
    requests: Receiver<Request>,
}

impl Server {
    fn start(answer: impl Fn(&Request) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let (note, requests) = mpsc::channel();
        std::thread::spawn(move || {
            for (nth, mut client) in listener.incoming().flatten().enumerate() {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = lines[0].split(' ').nth(1).unwrap().to_owned();
                let has_token = lines.iter().any(|line| line.ends_with("Bearer secret"));
                let request = Request { path, has_token, nth };
                let Answer { status, header, body } = answer(&request);
                note.send(request).unwrap();
                let len = body.len();
                write!(
                    client,
                    "HTTP/1.0 {status} -\r\n{header}\r\nContent-Length: {len}\r\n\r\n{body}"
                )
                .unwrap();
            }
        });
        Self { address, requests }
    }

    /// It has `some/words`, with no configuration.
    fn public() -> Self {
        Self::start(public_answer)
    }

    /// It gives `some/words` to the token `secret`.
    fn gated() -> Self {
        Self::start(|request| match &*request.path {
            _ if !request.has_token => Answer::bare(401, "Server: test"),
            "/some/words/resolve/main/tokenizer_config.json" => Answer::of("{}"),
            "/login/page/resolve/main/tokenizer.json" => Answer::of("<html>"),
            _ => public_answer(request),
        })
    }

    /// Those that were asked for since the last call.
    fn paths(&self) -> Vec<String> {
        self.requests.try_iter().map(|request| request.path).collect()
    }

    /// Prepares `a.txt` with the tokenizer `name`, given only these `variables`.
    fn job(&self, folder: &Folder, name: &str, variables: &str) -> Job {
        folder.write("a.txt", "w1");
        self.job_with("a.txt", folder, name, variables)
    }

    fn job_with(&self, input: &str, folder: &Folder, name: &str, variables: &str) -> Job {
        let flags = format!("prepare --input {input} {FLAGS} --tokenizer {name} --cache-dir cache");
        let unset = "unset HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_HUB_OFFLINE TRANSFORMERS_OFFLINE \
                     HF_TOKEN HUGGING_FACE_HUB_TOKEN HF_TOKEN_PATH HF_HUB_DISABLE_IMPLICIT_TOKEN \
                     ALL_PROXY all_proxy HTTPS_PROXY https_proxy HTTP_PROXY http_proxy \
                     NO_PROXY no_proxy";
        let usual = format!("HOME=$PWD/home HF_HOME=hf HF_ENDPOINT={}", self.address);
        folder.on_ranks(2, &flags).after(&format!("{unset}; export {usual} {variables}"))
    }

    /// Checks that the job succeeds in a new folder, which has these `files`.
    #[track_caller]
    fn assert_gives(&self, name: &str, variables: &str, files: &[(&str, &str)]) {
        let folder = Folder::new();
        for (path, contents) in files {
            folder.write(path, contents);
        }
        self.job(&folder, name, variables).json();
        folder.take_output(&[vec![1]]);
    }
}

/// A proxy is asked for the whole URL.
fn public_answer(request: &Request) -> Answer {
    if request.path.ends_with(TOKENIZER) {
        Answer::of(tokenizer(VOCAB_SIZE))
    } else {
        Answer::bare(404, "Server: test")
    }
}

#[test]
fn a_name_is_fetched_once_for_all_ranks_and_launches() {
    let folder = Folder::new();
    let hub = Server::gated();
    let job = |name, token| hub.job(&folder, name, &format!("HF_TOKEN={token}"));
    job("some/words", "").finish().fails(1, &["some/words", "status 401", "HF_TOKEN"]);
    job("some/word", "secret").finish().fails(2, &["some/word,", "no such model"]);
    job("login/page", "secret").finish().fails(1, &["login/page", "not JSON"]);
    assert!(hub.paths().len() == 3 && !folder.path("cache").exists());
    for requests in [2, 0] {
        job("some/words", "secret").json();
        folder.take_output(&[vec![1]]);
        assert_eq!(hub.paths().len(), requests);
    }
}

#[test]
fn hugging_faces_own_cache_needs_no_network_wherever_it_is() {
    let hub = Server::public();
    for variable in ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"] {
        let offline = hub.job(&Folder::new(), "some/words", &format!("{variable}=1")).finish();
        offline.fails(1, &["some/words", "in no cache", variable]);
    }
    let json = tokenizer(VOCAB_SIZE).to_string();
    for (name, variables, cache) in [
        ("some/words", "", "hf/hub"),
        ("some/words@abc", "HF_HOME='~/hf'", "home/hf/hub"),
        ("some/words", "HUGGINGFACE_HUB_CACHE='${HOME}/models'", "home/models"),
    ] {
        let path = |rest| format!("{cache}/models--some--words/{rest}");
        let files = [
            (&*path("refs/main"), "abc"),
            (&*path("snapshots/abc/tokenizer.json"), &*json),
            (&*path(".no_exist/abc/tokenizer_config.json"), ""),
        ];
        hub.assert_gives(name, variables, &files);
    }
    assert_eq!(hub.paths(), [""; 0]);
}

#[test]
fn a_configuration_that_the_hub_lacks_is_not_missed_offline() {
    let folder = Folder::new();
    let hub = Server::public();
    hub.job(&folder, "some/words", "").json();
    assert_eq!(hub.paths().len(), 2);
    folder.take_output(&[vec![1]]);
    hub.job(&folder, "some/words", "HF_HUB_OFFLINE=1").json();
    folder.take_output(&[vec![1]]);
}

#[test]
fn the_token_is_found_where_hugging_face_looks() {
    let hub = Server::gated();
    hub.assert_gives("some/words", "", &[("hf/token", "secret\r\n")]);
    hub.assert_gives("some/words", "HF_TOKEN_PATH='~/key'", &[("home/key", "secret\n")]);
    hub.assert_gives("some/words", "HUGGING_FACE_HUB_TOKEN=secret", &[]);
    let withheld = "HF_TOKEN=secret HF_HUB_DISABLE_IMPLICIT_TOKEN=1";
    hub.job(&Folder::new(), "some/words", withheld).finish().fails(1, &["status 401"]);
}

#[test]
fn a_revision_is_fetched_and_kept_apart() {
    let folder = Folder::new();
    let hub = Server::start(|request| match &*request.path {
        "/some/words/resolve/refs%2Fpr%2F1/tokenizer.json" => Answer::of(tokenizer(50)),
        _ => public_answer(request),
    });
    assert_eq!(hub.job(&folder, "some/words", "").json()["vocab_size"], VOCAB_SIZE);
    folder.take_output(&[vec![1]]);
    assert_eq!(hub.job(&folder, "some/words@refs/pr/1", "").json()["vocab_size"], 50);
    hub.job(&folder, "some/words@v9", "").finish().fails(2, &["some/words@v9", "revision"]);
}

#[test]
fn a_busy_hub_is_asked_again_but_not_for_ever() {
    let hub = Server::start(|request| match request.nth {
        0 => Answer::bare(429, "Retry-After: 0"),
        1 => Answer::bare(429, "RateLimit: \"resolvers\";r=0;t=0"),
        2 => Answer::bare(503, "Retry-After: 0"),
        _ => public_answer(request),
    });
    hub.assert_gives("some/words", "", &[]);

    let hub = Server::start(|_| Answer::bare(429, "Retry-After: 0"));
    hub.job(&Folder::new(), "some/words", "").finish().fails(1, &["status 429", "again later"]);
    assert_eq!(hub.paths().len(), 6);
}

#[test]
fn the_proxy_is_that_of_the_scheme_unless_no_proxy_names_the_host() {
    let hub = Server::public();
    let proxy = Server::public();
    let address = &proxy.address;
    for (variables, is_proxied) in [
        (format!("HTTP_PROXY={address} NO_PROXY=localhost"), true),
        (format!("HTTP_PROXY={address} NO_PROXY=localhost,127.0.0.1"), false),
        (format!("all_proxy={address} no_proxy='*'"), false),
        (format!("HTTPS_PROXY={address}"), false),
    ] {
        hub.assert_gives("some/words", &variables, &[]);
        assert_eq!(hub.paths().is_empty(), is_proxied, "{variables}");
        assert_eq!(proxy.paths().is_empty(), !is_proxied, "{variables}");
    }
}

#[test]
fn redirects_are_followed_and_only_the_hub_gets_the_token() {
    let store = Server::public();
    let elsewhere = format!("Location: {}{TOKENIZER}", store.address);
    let hub = Server::start(move |request| match &*request.path {
        _ if !request.has_token => Answer::bare(401, "Server: test"),
        TOKENIZER => Answer::bare(307, "Location: /moved"),
        "/moved" => Answer::bare(302, &elsewhere),
        _ => Answer::bare(404, "Server: test"),
    });
    hub.assert_gives("some/words", "HF_TOKEN=secret", &[]);
    assert!(!store.requests.try_recv().unwrap().has_token);
}

#[test]
fn a_chat_template_is_fetched_with_its_tokenizer_and_then_needs_no_network() {
    let hub =
        Server::start(|request| match request.path.strip_prefix("/some/words/resolve/main/") {
            Some("chat_template.jinja") => Answer::of(format!("{{{{ bos_token }}}} {TEMPLATE}")),
            Some("tokenizer_config.json") => Answer::of(json!({"bos_token": "w5"})),
            _ => public_answer(request),
        });
    let folder = Folder::new();
    folder.write_records("a.jsonl", &[json!({"messages": turns(&["w10", "w11"])})]);
    for is_first in [true, false] {
        hub.job_with("a.jsonl", &folder, "some/words", "").json();
        assert_eq!(folder.take_masked(), ["5 1 10 . 2 [11 .]"]);
        assert_eq!(hub.paths().is_empty(), !is_first);
    }
}
