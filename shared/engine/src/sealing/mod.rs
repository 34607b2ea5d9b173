//! Protects outputs that contain a secret: they are shown masked, stored encrypted ("sealed"), and decrypted for the
//! steps that read them. The module uses only the blob and step ports.

mod cipher;
mod driver;

use serde::{Deserialize, Serialize};
use towpath_core::secret::{MARK, Mask};
use towpath_core::task::{Fault, Success, Task};

use self::cipher::Key;
pub(crate) use self::driver::with_sealing;
use crate::ports::Blobs;

/// The plaintext of a sealed output.
#[derive(Serialize, Deserialize)]
struct Opened {
    value: String,
    /// The parts of the value that must stay masked. They are stored with the value, because the secret may be rotated
    /// later.
    secrets: Vec<String>,
}

/// Masks the outputs that contain one of `mask`'s secrets, and stores their encrypted values in `success.sealed`.
pub async fn seal_outputs(blobs: &dyn Blobs, task: &Task, mask: &Mask, success: &mut Success) -> Result<(), Fault> {
    let mut to_seal = Vec::new();
    for (key, value) in &success.outputs {
        // Booleans are not sealed: the rules must read them for `if` and `changed`, and whether a step ran reveals them
        // anyway.
        let is_flag = ["true", "false"].contains(&value.trim().to_ascii_lowercase().as_str());
        // The whole line is searched, because a secret that was written to the outputs file alone may contain a `=`.
        let line = format!("{key}={value}");
        let secrets: Vec<String> = mask.found(&line).into_iter().map(str::to_owned).collect();
        let needs_sealing = value.contains(MARK) || !secrets.is_empty() && !is_flag;
        if needs_sealing && success.sealed.get(key).is_none() {
            to_seal.push((key.clone(), mask.text(&line), Opened { value: value.clone(), secrets }));
        }
    }
    if to_seal.is_empty() {
        return Ok(());
    }
    let cipher = Key::current(blobs, task).await?;
    for (key, shown, opened) in to_seal {
        let (shown_key, shown_value) = shown.split_once('=').unwrap_or((&shown, MARK));
        success.outputs.remove(&key);
        success.outputs.insert(shown_key.to_owned(), shown_value.to_owned());
        success.sealed.insert(&key, cipher.seal(serde_json::json!(opened).to_string().as_bytes()));
    }
    Ok(())
}
