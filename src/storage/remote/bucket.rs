//! Listing one bucket, and getting ranges of its objects.

use std::ops::{Bound, Range};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use object_store::list::{PaginatedListOptions, PaginatedListResult};
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::failure::Failure;
use super::pending::Pending;
use super::retry::Retrier;
use super::stores::Store;
use super::transport::{Errand, Transport};
use crate::base::threads::lock;
use crate::base::url::{Scheme, Secrets};
use crate::storage::backend::{Kind, Version};
use crate::storage::connection::Connection;

/// Of a page of a listing, roughly.
const BYTES_IN_A_LISTING: u64 = 4 << 20;

#[derive(Clone)]
pub struct Listing {
    /// Without their folder.
    pub names: Vec<(String, Kind)>,
    pub is_whole: bool,
}

/// Or one web server.
pub struct Bucket {
    scheme: Scheme,
    connection: Connection,
    runtime: Handle,
    retrier: Retrier,
    transport: Transport,
    /// It is replaced if S3 says that the bucket is in another region.
    store: Mutex<Arc<Store>>,
}

impl Bucket {
    pub fn new(
        scheme: Scheme,
        connection: Connection,
        runtime: Handle,
        permits: Arc<Semaphore>,
    ) -> Result<Self, Failure> {
        let retrier = Retrier::new(&connection.root, permits, connection.deadline);
        let transport = Transport::new(retrier.longest_silence())?;
        let store = Arc::new(Store::new(scheme, &connection, transport.clone(), None)?);
        Ok(Self { scheme, connection, runtime, retrier, transport, store: store.into() })
    }

    pub fn root(&self) -> &str {
        &self.connection.root
    }

    /// What is directly under the prefix `folder`, from at most so many `pages`.
    pub fn list(self: &Arc<Self>, folder: Key, pages: usize) -> Result<Listing, Failure> {
        let bucket = Arc::clone(self);
        let listing = Pending::start(&self.runtime, async move {
            let mut names = Vec::new();
            let mut token = None;
            for _ in 0..pages {
                let request = |store| list_page(store, &folder, token.clone());
                let page = bucket.persist(BYTES_IN_A_LISTING, request).await?;
                // Some programs mark a folder with an empty object of its name. The folder is last,
                // so that it is what counts.
                let files = page.result.objects.into_iter().map(|file| (file.location, Kind::File));
                let folders =
                    page.result.common_prefixes.into_iter().map(|key| (key, Kind::Folder));
                for (key, kind) in files.chain(folders).filter(|(key, _)| *key != folder) {
                    names.extend(key.filename().map(|name| (name.to_owned(), kind)));
                }
                match page.page_token.filter(|next| !next.is_empty()) {
                    None => return Ok(Listing { names, is_whole: true }),
                    next if next == token => {
                        return Err(Failure::Other("the listing repeats one page for ever".into()));
                    }
                    next => token = next,
                }
            }
            Ok(Listing { names, is_whole: false })
        });
        listing.wait().cloned()
    }

    /// An object's version, and its first `len` bytes or all of a shorter one. This is a GET, since
    /// the refusal of a HEAD gives no reason, and a URL is signed for one method.
    pub fn head(self: &Arc<Self>, key: &Key, len: u64) -> Result<(Version, Bytes), Failure> {
        let (bucket, key) = (Arc::clone(self), key.clone());
        match Pending::start(&self.runtime, async move { bucket.get(&key, 0..len).await }).wait() {
            Err(Failure::PastTheEnd) => Ok((Version { len: 0, tag: String::new() }, Bytes::new())),
            found => found.cloned(),
        }
    }

    /// Starts to get some `bytes`, which must lie within that `version` of the object.
    pub fn fetch(
        self: &Arc<Self>,
        key: &Key,
        version: &Version,
        bytes: Range<u64>,
    ) -> Pending<Bytes> {
        let (bucket, key, version) = (Arc::clone(self), key.clone(), version.clone());
        // Unlike `If-Match`, comparing the answer's version needs nothing of the server.
        Pending::start(&self.runtime, async move {
            match bucket.get(&key, bytes).await {
                Ok((found, bytes)) if found == version => Ok(bytes),
                Ok(_) | Err(Failure::PastTheEnd) => Err(Failure::Changed),
                Err(failure) => Err(failure),
            }
        })
    }

    async fn get(&self, key: &Key, bytes: Range<u64>) -> Result<(Version, Bytes), Failure> {
        let len = bytes.end - bytes.start;
        let request = |store: Arc<Store>| {
            let url = (self.scheme == Scheme::Http).then(|| self.web_address_of(key));
            let options = GetOptions {
                range: Some(bytes.clone().into()),
                extensions: Errand { range_len: Some(len), url }.into(),
                ..GetOptions::default()
            };
            async move {
                let answer = store.objects.get_opts(key, options).await?;
                let (version, range) = (version_of(&answer.meta), answer.range.clone());
                let bytes = answer.bytes().await?;
                if bytes.len() as u64 != range.end - range.start {
                    return Err(Failure::Broken("the answer is shorter than its range".into()));
                }
                Ok((version, bytes))
            }
        };
        self.persist(len, request).await
    }

    async fn persist<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        len: u64,
        request: impl Fn(Arc<Store>) -> F,
    ) -> Result<T, Failure> {
        let with_store = || request(Arc::clone(&lock(&self.store)));
        match self.retrier.persist(len, with_store).await {
            Err(Failure::InRegion(region)) => {
                let moved = Store::new(
                    self.scheme,
                    &self.connection,
                    self.transport.clone(),
                    Some(&region),
                );
                *lock(&self.store) = Arc::new(moved?);
                self.retrier.persist(len, with_store).await
            }
            result => result,
        }
    }

    /// With the secrets that were given with this URL, or else with the one that is most like it:
    /// a signature for a whole folder then opens a shard's companions too.
    fn web_address_of(&self, key: &Key) -> String {
        let Connection { root, secrets, is_anonymous, .. } = &self.connection;
        let url = format!("{root}/{key}");
        let before =
            secrets.range::<str, _>((Bound::Unbounded, Bound::Excluded(&*url))).next_back();
        let from = secrets.range::<str, _>((Bound::Included(&*url), Bound::Unbounded)).next();
        let likeness =
            |other: &str| url.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
        let nearest = before.into_iter().chain(from).max_by_key(|(other, _)| likeness(other));
        let Some((_, Secrets { login, query })) = nearest else { return url };

        let mut url = match login.as_ref().filter(|_| !is_anonymous) {
            Some(login) => url.replacen("://", &format!("://{login}@"), 1),
            None => url,
        };
        url.extend(query.iter().flat_map(|query| ["?", query]));
        url
    }
}

async fn list_page(
    store: Arc<Store>,
    folder: &Key,
    page_token: Option<String>,
) -> Result<PaginatedListResult, Failure> {
    let listings = store.listings.as_ref().ok_or(Failure::CannotList)?;
    let prefix = (!folder.as_ref().is_empty()).then(|| format!("{folder}/"));
    let options = PaginatedListOptions {
        delimiter: Some("/".into()),
        page_token,
        extensions: Errand::default().into(),
        ..PaginatedListOptions::default()
    };
    Ok(listings.list_paginated(prefix.as_deref(), options).await?)
}

fn version_of(object: &ObjectMeta) -> Version {
    let date = || object.last_modified.timestamp().to_string();
    Version { len: object.size, tag: object.e_tag.clone().unwrap_or_else(date) }
}
