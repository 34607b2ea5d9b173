//! Wraps every step driver, so that the driver receives decrypted values and the secrets in its responses are masked or
//! encrypted.

use std::borrow::Cow;
use std::sync::Arc;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use towpath_core::kinds;
use towpath_core::plan::Step;
use towpath_core::secret::{Mask, Piece, Sealed, SealedValues};
use towpath_core::task::{AdvanceMode, ChangeSet, Fault, Progress, Report, Task};
use towpath_core::time::Span;

use super::cipher::{self, Key, KeyCache};
use super::{Opened, seal_outputs};
use crate::ports::{Blobs, Drivers, LogPage, Previewed, StepDriver};

/// The single JSON key of a checkpoint, or of a child's settings, that is stored encrypted.
const SEALED: &str = "towpath_sealed";

pub(crate) fn with_sealing(drivers: Drivers, blobs: &Arc<dyn Blobs>) -> Drivers {
    let wrap = |driver| Arc::new(Sealing { driver, blobs: blobs.clone() }) as Arc<dyn StepDriver>;
    drivers.into_iter().map(|(kind, driver)| (kind, wrap(driver))).collect()
}

struct Sealing {
    driver: Arc<dyn StepDriver>,
    blobs: Arc<dyn Blobs>,
}

/// The state of one call to a driver.
struct Call<'a> {
    keys: KeyCache<'a>,
    /// The task, with its values decrypted.
    task: Cow<'a, Task>,
    mask: Mask,
}

impl Sealing {
    async fn open<'a>(&'a self, sealed: &'a Task) -> Result<Call<'a>, Fault> {
        let keys = KeyCache::new(&*self.blobs, sealed);
        let mut call = Call { keys, task: Cow::Borrowed(sealed), mask: Mask::default() };
        if sealed.sealed == SealedValues::default() {
            return Ok(call);
        }
        let mut task = sealed.clone();
        for (name, pieces) in &sealed.sealed.env {
            let text = call.join(pieces, &mut task.secrets).await?;
            task.env.entry(name.clone()).and_modify(|variable| *variable = variable.map(|_| text));
        }
        for (pointer, pieces) in &sealed.sealed.settings {
            let text = call.join(pieces, &mut task.secrets).await?;
            // A child step has its own settings, which its parent built from the decrypted values.
            if let Some(setting) = task.settings.pointer_mut(pointer).filter(|_| sealed.child.is_none()) {
                *setting = text.into();
            }
        }
        for stored in [&mut task.settings, &mut task.checkpoint] {
            if let Some(text) = stored.get(SEALED).and_then(Value::as_str) {
                *stored = call.read(&Sealed(text.to_owned())).await?;
            }
        }
        (call.mask, call.task) = (Mask::of(&task.secrets), Cow::Owned(task));
        Ok(call)
    }
}

impl Call<'_> {
    async fn read<T: DeserializeOwned>(&mut self, sealed: &Sealed) -> Result<T, Fault> {
        let bytes = self.keys.open(sealed).await?;
        serde_json::from_slice(&bytes).map_err(|_| cipher::damaged())
    }

    async fn join(&mut self, pieces: &[Piece], secrets: &mut Vec<String>) -> Result<String, Fault> {
        let mut text = String::new();
        for piece in pieces {
            match piece {
                Piece::Text(piece) => text += piece,
                Piece::Sealed(sealed) => {
                    let opened: Opened = self.read(sealed).await?;
                    text += &opened.value;
                    secrets.extend(opened.secrets);
                }
            }
        }
        Ok(text)
    }

    /// Returns the key for encrypting the response, if the task has secrets. It is fetched before the driver is called,
    /// because a fault after a start would wrongly say that nothing had started.
    async fn key(&self) -> Result<Option<Key>, Fault> {
        match self.task.secrets.is_empty() {
            true => Ok(None),
            false => self.keys.for_sealing().await.map(Some),
        }
    }

    fn masked(&self, fault: Fault) -> Fault {
        fault.map_text(|text| self.mask.text(text))
    }

    fn mask_changes(&self, change_sets: &mut [ChangeSet]) {
        change_sets.iter_mut().for_each(|change_set| *change_set = change_set.clone().masked(&self.mask));
    }

    async fn report(&self, answer: impl Future<Output = Result<Report, Fault>>) -> Result<Report, Fault> {
        let key = self.key().await?;
        let mut report = answer.await.map_err(|fault| self.masked(fault))?;
        // Only the driver of a command knows the command's secrets, so that driver encrypts the outputs. An output that
        // it leaves masked but unencrypted comes from an earlier release, and must not be treated as a real value.
        let runs_commands = kinds::get(&self.task.kind).runs_commands();
        if let (Progress::Succeeded(success), false) = (&mut report.progress, runs_commands) {
            let sealed = seal_outputs(self.keys.blobs, &self.task, &self.mask, success).await;
            // The operation has already happened, and only this kind of fault makes the engine look for it again.
            sealed.map_err(|fault| Fault::unreachable(fault.message))?;
        }
        let Some(key) = key else { return Ok(report) };
        match &mut report.progress {
            Progress::Children(children) => children.iter_mut().for_each(|child| seal(&key, &mut child.settings)),
            Progress::Unapproved(change_sets) => self.mask_changes(change_sets),
            _ => {}
        }
        report.checkpoint.iter_mut().for_each(|checkpoint| seal(&key, checkpoint));
        let resources =
            report.resources.iter_mut().flat_map(|it| it.arn.iter_mut().chain(&mut it.role).chain([&mut it.id]));
        let texts = report.warnings.iter_mut().chain(&mut report.advice).chain([&mut report.message]).chain(resources);
        texts.for_each(|text| *text = self.mask.text(text));
        // An operation id that contains a secret is dropped, because it would be stored as a key. The step is then
        // woken by its timer and not by events.
        report.operation.take_if(|id| !self.mask.found(id).is_empty());
        Ok(report)
    }
}

fn seal(key: &Key, value: &mut Value) {
    *value = json!({SEALED: key.seal(value.to_string().as_bytes())});
}

#[async_trait]
impl StepDriver for Sealing {
    async fn prepare(&self, task: &Task) -> Result<Report, Fault> {
        let call = self.open(task).await?;
        call.report(self.driver.prepare(&call.task)).await
    }

    async fn advance(&self, task: &Task, next: AdvanceMode) -> Result<Report, Fault> {
        let call = self.open(task).await?;
        call.report(self.driver.advance(&call.task, next)).await
    }

    async fn cancel(&self, task: &Task) -> Result<Report, Fault> {
        let call = self.open(task).await?;
        call.report(self.driver.cancel(&call.task)).await
    }

    async fn start_window(&self, task: &Task) -> Span {
        self.driver.start_window(task).await
    }

    fn is_claimed_early(&self, kind: &str) -> bool {
        self.driver.is_claimed_early(kind)
    }

    fn runs_remotely(&self, step: &Step) -> bool {
        self.driver.runs_remotely(step)
    }

    async fn preview(&self, task: &Task) -> Result<Previewed, Fault> {
        let call = self.open(task).await?;
        let mut previewed = self.driver.preview(&call.task).await.map_err(|fault| call.masked(fault))?;
        match (&mut previewed, call.key().await?) {
            (Previewed::Pending { checkpoint }, Some(key)) => seal(&key, checkpoint),
            (Previewed::Done(change_sets), _) => call.mask_changes(change_sets),
            _ => {}
        }
        Ok(previewed)
    }

    async fn logs(&self, task: &Task, cursor: Option<&str>) -> Result<LogPage, Fault> {
        let call = self.open(task).await?;
        let page = self.driver.logs(&call.task, cursor).await.map_err(|fault| call.masked(fault))?;
        Ok(LogPage { text: call.mask.text(&page.text), ..page })
    }
}
