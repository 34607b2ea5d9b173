//! Splits and packs large responses, because Lambda sends at most 6 MB.

use serde::{Deserialize, Serialize};
use towpath_core::registration::Commit;

use super::{ApiError, LinkPage, ShownFile, Status};

/// The most runs in one response.
pub(super) const RUNS_PAGE: usize = 200;
/// The limit for the steps in one response. Lambda carries the body as a JSON string, which can double its size.
const STEPS_BYTES: usize = 2 << 20;
/// The limit for all shown files together. It is low because escaping JSON inside JSON can turn one byte into several.
const FILE_BYTES: usize = 768 << 10;

/// An approval page in which what several lanes show is stored once.
#[derive(Serialize, Deserialize)]
pub struct PackedPage {
    page: LinkPage,
    files: Shared<Option<ShownFile>>,
    commits: Shared<Vec<Commit>>,
    removed: Shared<Vec<Commit>>,
}

/// The distinct values, and for each lane the index of its value.
#[derive(Serialize, Deserialize)]
struct Shared<T> {
    items: Vec<T>,
    of_lane: Vec<usize>,
}

impl<T: Clone + PartialEq> Shared<T> {
    fn gather(all: impl Iterator<Item = T>) -> Shared<T> {
        let (mut items, mut of_lane) = (Vec::new(), Vec::new());
        for value in all {
            let known = items.iter().position(|known| *known == value);
            of_lane.push(known.unwrap_or(items.len()));
            items.extend(known.is_none().then_some(value));
        }
        Shared { items, of_lane }
    }

    fn get(&self, lane: usize) -> Option<T> {
        self.items.get(*self.of_lane.get(lane)?).cloned()
    }
}

impl PackedPage {
    /// Packs a page. With `must_fit`, long files are also truncated.
    pub(super) fn new(mut page: LinkPage, must_fit: bool) -> PackedPage {
        let mut files = Shared::gather(page.lanes.iter_mut().map(|lane| lane.file.take()));
        let commits = Shared::gather(page.lanes.iter_mut().map(|lane| std::mem::take(&mut lane.commits)));
        let removed = Shared::gather(page.lanes.iter_mut().map(|lane| std::mem::take(&mut lane.removed)));
        let room = FILE_BYTES / files.items.len().max(1);
        for file in files.items.iter_mut().flatten().filter(|file| must_fit && file.text.len() > room) {
            file.text.truncate(file.text.floor_char_boundary(room));
            file.truncated = true;
        }
        PackedPage { page, files, commits, removed }
    }

    /// Restores the page. Returns `None` if a part is missing.
    pub fn unpack(mut self) -> Option<LinkPage> {
        for (index, lane) in self.page.lanes.iter_mut().enumerate() {
            (lane.file, lane.commits) = (self.files.get(index)?, self.commits.get(index)?);
            lane.removed = self.removed.get(index)?;
        }
        Some(self.page)
    }
}

/// A status with as many of its steps as fit in one response.
#[derive(Serialize, Deserialize)]
pub struct StatusPage {
    pub status: Status,
    /// Whether more steps follow.
    pub more: bool,
}

impl StatusPage {
    /// Keeps the steps that follow the step `after` and fit in one response.
    pub(super) fn new(mut status: Status, after: Option<&str>) -> Result<StatusPage, ApiError> {
        if let Some(after) = after {
            let moved = || ApiError::Unavailable("the run's steps changed while they were read; ask again".to_owned());
            let last = status.steps.iter().position(|step| step.id == after).ok_or_else(moved)?;
            status.steps.drain(..=last);
            status.stages.clear();
            status.previews.clear();
        }
        let mut used =
            serde_json::to_vec(&(&status.stages, &status.previews)).map_or(0, |json| json.len()).min(STEPS_BYTES);
        let full = status.steps.iter().position(|step| {
            let was_full = used > STEPS_BYTES;
            used += serde_json::to_vec(step).map_or(0, |json| json.len());
            was_full
        });
        status.steps.truncate(full.unwrap_or(usize::MAX));
        Ok(StatusPage { status, more: full.is_some() })
    }
}
