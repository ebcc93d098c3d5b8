//! What the environment says of the hub, its cache and the way there.

use std::path::PathBuf;
use std::{env, fs};

use crate::storage::environment::variable;

pub fn endpoint() -> String {
    let endpoint = first_of(&["HF_ENDPOINT"]);
    endpoint.as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').to_owned()
}

/// The variable that forbids the network, if one does.
pub fn offline_switch() -> Option<&'static str> {
    let mut switches = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter();
    switches.find(|name| first_of(&[name]).is_some()).filter(|name| is_on(name))
}

/// Hugging Face's own cache.
pub fn cache() -> Option<PathBuf> {
    path_in(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).or_else(|| Some(home()?.join("hub")))
}

pub fn token() -> Option<String> {
    if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    let saved = || {
        let path = path_in(&["HF_TOKEN_PATH"]).or_else(|| Some(home()?.join("token")))?;
        fs::read_to_string(path).ok()
    };
    let token = first_of(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(saved)?;
    // A line break is no part of it, and the client's error would quote it.
    let token: String = token.chars().filter(char::is_ascii_graphic).collect();
    (!token.is_empty()).then_some(token)
}

/// The proxy through which this address is reached, if any.
pub fn proxy_for(scheme: &str, host: &str, port: u16) -> Option<String> {
    if first_of(&["no_proxy", "NO_PROXY"]).is_some_and(|list| is_listed(&list, host, port)) {
        return None;
    }
    let own = format!("{scheme}_proxy");
    first_of(&[&own, &own.to_uppercase(), "all_proxy", "ALL_PROXY"])
}

/// An entry stands for a host with all that are under it, and may name a port.
fn is_listed(no_proxy: &str, host: &str, port: u16) -> bool {
    let bare = |host: &str| host.trim_matches(['.', '[', ']']).to_ascii_lowercase();
    let host = bare(host);
    let own_port = format!(":{port}");
    no_proxy.split(',').map(str::trim).any(|entry| {
        let domain = bare(entry.strip_suffix(&own_port).unwrap_or(entry));
        entry == "*" || host == domain || host.ends_with(&format!(".{domain}"))
    })
}

fn home() -> Option<PathBuf> {
    path_in(&["HF_HOME"]).or_else(|| Some(dirs::cache_dir()?.join("huggingface")))
}

/// Job scripts and containers often set these where no shell expands them.
fn path_in(variables: &[&str]) -> Option<PathBuf> {
    let path = expand_variables(&first_of(variables)?, |name| env::var(name).ok());
    let path = PathBuf::from(path);
    match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => Some(home.join(rest)),
        _ => Some(path),
    }
}

/// Replaces `$NAME` and `${NAME}`. One that has no value stays as it is.
fn expand_variables(text: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let mut parts = text.split('$');
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let ends_name = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
        let bare = part.split_at(part.find(ends_name).unwrap_or(part.len()));
        let braced = part.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (name, rest) = braced.unwrap_or(bare);
        match value_of(name) {
            Some(value) => expanded += &(value + rest),
            None => expanded += &format!("${part}"),
        }
    }
    expanded
}

fn is_on(variable: &str) -> bool {
    let is_true = |value: String| ["1", "true", "on", "yes"].contains(&&*value.to_lowercase());
    first_of(&[variable]).is_some_and(is_true)
}

/// The first of these that is set, and not empty.
fn first_of(variables: &[&str]) -> Option<String> {
    variables.iter().find_map(|name| variable(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_names_hosts_domains_and_ports() {
        for list in ["*", "a, hub.example", ".example", "EXAMPLE", "hub.example:443"] {
            assert!(is_listed(list, "hub.example", 443), "{list}");
        }
        for list in ["", "a,", "ample", "cdn.hub.example", "hub.example:80"] {
            assert!(!is_listed(list, "hub.example", 443), "{list}");
        }
        assert!(is_listed("::1", "[::1]", 80));
    }

    #[test]
    fn variables_in_a_path_are_expanded_if_they_are_set() {
        let value_of = |name: &str| (name == "A").then(|| "/x".to_owned());
        assert_eq!(expand_variables("$A/b${A}c/$B/$", value_of), "/x/b/xc/$B/$");
    }
}
