//! Deterministic authenticated encryption (AES-SIV, RFC 5297) under a pipeline's key, or a pull request's.
//!
//! The key is in the blob store and the encrypted values are in records, so access to one store alone reveals nothing.

use std::collections::BTreeMap;

use aes_siv::KeyInit;
use aes_siv::siv::Aes128Siv;
use base64::prelude::{BASE64_STANDARD, Engine};
use towpath_core::secret::Sealed;
use towpath_core::state::FailReason;
use towpath_core::task::{Fault, Task};

use crate::ports::{Blobs, Host, System};

const NO_HEADERS: [&[u8]; 0] = [];

#[derive(Clone)]
pub(super) struct Key {
    name: String,
    bytes: [u8; 32],
}

fn folder(task: &Task) -> String {
    format!("{}keys/", task.storage_prefix())
}

impl Key {
    /// Returns the key to encrypt with, and creates it on first use. Blobs have no conditional write, so concurrent
    /// steps may each create a key. All keys are kept, and later calls use the first.
    pub async fn current(blobs: &dyn Blobs, task: &Task) -> Result<Key, Fault> {
        let folder = folder(task);
        let mut listed = blobs.list(&folder, None, 1).await?;
        let made = format!("{:016x}-{:08x}", System.now().0, System.random() as u32);
        if listed.is_empty() {
            let bytes = [System.random(), System.random()].map(u128::to_le_bytes).concat();
            blobs.put(&format!("{folder}{made}"), bytes).await?;
            listed = blobs.list(&folder, None, 1).await?;
        }
        let first = listed.first().and_then(|blob| blob.key.strip_prefix(&folder));
        Key::named(blobs, task, first.unwrap_or(&made)).await
    }

    async fn named(blobs: &dyn Blobs, task: &Task, name: &str) -> Result<Key, Fault> {
        let blob = format!("{}{name}", folder(task));
        let bytes = blobs.get(&blob).await?.and_then(|bytes| bytes.try_into().ok());
        let gone =
            || Fault::needs_repair(format!("the key {blob}, which opens outputs, is gone")).with_advice("put it back");
        Ok(Key { name: name.to_owned(), bytes: bytes.ok_or_else(gone)? })
    }

    pub fn seal(&self, plain: &[u8]) -> Sealed {
        let encrypted = self.cipher().encrypt(NO_HEADERS, plain).expect("AES-SIV refuses only too many headers");
        Sealed(format!("{}.{}", self.name, BASE64_STANDARD.encode(encrypted)))
    }

    fn cipher(&self) -> Aes128Siv {
        Aes128Siv::new(&self.bytes.into())
    }
}

/// The keys of one task that have been fetched, so that a step with many encrypted values fetches each key once.
pub(super) struct KeyCache<'a> {
    pub blobs: &'a dyn Blobs,
    task: &'a Task,
    fetched: BTreeMap<String, Key>,
}

impl<'a> KeyCache<'a> {
    pub fn new(blobs: &'a dyn Blobs, task: &'a Task) -> KeyCache<'a> {
        KeyCache { blobs, task, fetched: BTreeMap::new() }
    }

    /// Returns a key to encrypt with. No key is deleted while a run may use it, so a key that is already fetched is as good as the
    /// current one.
    pub async fn for_sealing(&self) -> Result<Key, Fault> {
        match self.fetched.values().next() {
            Some(key) => Ok(key.clone()),
            None => Key::current(self.blobs, self.task).await,
        }
    }

    pub async fn open(&mut self, sealed: &Sealed) -> Result<Vec<u8>, Fault> {
        let (name, text) = sealed.0.split_once('.').ok_or_else(damaged)?;
        if !self.fetched.contains_key(name) {
            self.fetched.insert(name.to_owned(), Key::named(self.blobs, self.task, name).await?);
        }
        let encrypted = BASE64_STANDARD.decode(text).map_err(|_| damaged())?;
        self.fetched[name].cipher().decrypt(NO_HEADERS, &encrypted).map_err(|_| damaged())
    }
}

pub(super) fn damaged() -> Fault {
    let message = "an output that holds a secret cannot be opened, as it or its key is damaged; run its step again";
    Fault::failed(FailReason::CommandFailed, message)
}
