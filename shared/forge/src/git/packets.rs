//! The messages of git's protocol, in version 2 and in version 0, which every server supports.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, Read};
use std::ops::ControlFlow;

use gix_hash::ObjectId;
use gix_packetline::PacketLineRef;
use gix_packetline::blocking_io::{StreamingPeekableIter, encode};

/// The depth that stands for the whole history.
pub const WHOLE_HISTORY: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ref {
    /// The object that the ref names, which a server always lets a client ask for.
    pub id: ObjectId,
    /// The object behind an annotated tag, and otherwise `id`.
    pub peeled: ObjectId,
}

/// Refs by their full names.
pub type Refs = BTreeMap<String, Ref>;

/// What a server says before any request.
#[derive(Clone)]
pub struct Advertisement {
    /// Every ref, in version 0. In version 2 they must be asked for.
    pub refs: Option<Refs>,
    capabilities: BTreeSet<String>,
}

impl Advertisement {
    pub fn read(bytes: &[u8]) -> io::Result<Advertisement> {
        let mut lines = text_lines(bytes)?;
        // The web server writes this line and its flush packet before it starts git, which may then die.
        if matches!(&lines[..], [first, flush, ..] if first.starts_with("# service") && flush.is_empty()) {
            lines.drain(..2);
        }
        let lines = one_message(lines)?;
        if lines.iter().any(|line| line == "version 2") {
            let words = lines.iter().flat_map(|line| line.strip_prefix("fetch=").unwrap_or(line).split(' '));
            return Ok(Advertisement { refs: None, capabilities: words.map(str::to_owned).collect() });
        }
        let words = lines.iter().filter_map(|line| line.split_once('\0')).flat_map(|(_, words)| words.split(' '));
        Ok(Advertisement { capabilities: words.map(str::to_owned).collect(), refs: Some(refs_in(&lines)) })
    }

    pub fn is_version_2(&self) -> bool {
        self.refs.is_none()
    }

    pub fn has(&self, capability: &str) -> bool {
        self.capabilities.contains(capability)
    }

    /// Returns whether the server may send a commit that no ref points at.
    pub fn takes_any_commit(&self) -> bool {
        self.is_version_2() || self.has("allow-reachable-sha1-in-want")
    }

    /// Returns the request for a pack with the objects in `wants`, and `depth` commits of their history. `filter`
    /// names objects to leave out.
    pub fn request(&self, wants: &[ObjectId], depth: u32, filter: Option<&str>) -> io::Result<Vec<u8>> {
        let mut lines = Vec::from_iter(wants.iter().map(|id| format!("want {id}")));
        lines.extend((self.has("shallow") && depth != WHOLE_HISTORY).then(|| format!("deepen {depth}")));
        lines.extend(filter.filter(|_| self.has("filter")).map(|filter| format!("filter {filter}")));
        if self.is_version_2() {
            return command("fetch", lines.into_iter().chain(["ofs-delta", "no-progress", "done"].map(String::from)));
        }
        if let Some(first) = lines.first_mut() {
            let wanted = ["side-band-64k", "ofs-delta", "shallow", "no-progress", "filter"];
            first.extend(wanted.into_iter().filter(|it| self.has(it)).flat_map(|it| [" ", it]));
        }
        let mut request = Vec::new();
        lines.iter().try_for_each(|line| encode::text_to_write(line.as_bytes(), &mut request).map(drop))?;
        encode::flush_to_write(&mut request)?;
        encode::text_to_write(b"done", &mut request).map(|_| request)
    }
}

/// Returns the request of version 2 for the refs that begin with one of `prefixes`.
pub fn list_request(prefixes: &[&str]) -> io::Result<Vec<u8>> {
    command("ls-refs", prefixes.iter().map(|prefix| format!("ref-prefix {prefix}")).chain(["peel".to_owned()]))
}

pub fn read_list(bytes: &[u8]) -> io::Result<Refs> {
    let lines = one_message(text_lines(bytes)?)?;
    let is_ref = |line: &String| line.split_once(' ').is_some_and(|(id, _)| ObjectId::from_hex(id.as_bytes()).is_ok());
    if lines.iter().all(is_ref) { Ok(refs_in(&lines)) } else { Err(not_git()) }
}

fn command(name: &str, arguments: impl Iterator<Item = String>) -> io::Result<Vec<u8>> {
    let mut request = Vec::new();
    encode::text_to_write(format!("command={name}").as_bytes(), &mut request)?;
    encode::delim_to_write(&mut request)?;
    for argument in arguments {
        encode::text_to_write(argument.as_bytes(), &mut request)?;
    }
    encode::flush_to_write(&mut request).map(|_| request)
}

fn refs_in(lines: &[String]) -> Refs {
    let (mut refs, parse) = (Refs::new(), |id: &str| ObjectId::from_hex(id.as_bytes()).ok());
    for line in lines {
        let mut words = line.split('\0').next().unwrap_or_default().split(' ');
        let (Some(id), Some(name)) = (words.next().and_then(parse), words.next()) else { continue };
        // Version 0 gives the object behind a tag on a line of its own.
        if let Some(tag) = name.strip_suffix("^{}") {
            refs.entry(tag.to_owned()).and_modify(|tag| tag.peeled = id);
        } else {
            let peeled = words.find_map(|word| parse(word.strip_prefix("peeled:")?)).unwrap_or(id);
            refs.insert(name.to_owned(), Ref { id, peeled });
        }
    }
    refs
}

/// Reads a whole answer. It must end in a flush packet, or a list that was cut short would read as deleted refs.
fn text_lines(bytes: &[u8]) -> io::Result<Vec<String>> {
    let (mut packets, mut lines) = (packet_lines(bytes), Vec::new());
    while !packets.inner_mut().is_empty() {
        lines.push(next_line(&mut packets)?.trim_end_matches('\n').to_owned());
    }
    if bytes.ends_with(b"0000") { Ok(lines) } else { Err(cut_short()) }
}

/// Returns the lines before the flush packet, which must come last and only once.
fn one_message(mut lines: Vec<String>) -> io::Result<Vec<String>> {
    match lines.pop() {
        Some(last) if last.is_empty() && !lines.iter().any(String::is_empty) => Ok(lines),
        _ => Err(cut_short()),
    }
}

fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the answer is cut short")
}

fn not_git() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the answer is not in git's protocol")
}

/// Returns whether an error of [`read_pack`] holds the server's own words, rather than a reply that is cut or garbled.
pub fn is_refusal(error: &io::Error) -> bool {
    !matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData)
}

fn packet_lines<R: Read>(input: R) -> StreamingPeekableIter<R> {
    let mut lines = StreamingPeekableIter::new(input, &[], false);
    lines.fail_on_err_lines(true);
    lines
}

/// Reads one packet line as text. A flush packet reads as empty.
fn next_line(lines: &mut StreamingPeekableIter<impl Read>) -> io::Result<String> {
    let line = lines.read_line().transpose()?.and_then(Result::ok);
    let line = line.ok_or_else(not_git)?;
    Ok(String::from_utf8_lossy(line.as_slice().unwrap_or_default()).into_owned())
}

/// Calls `read` with the pack in a server's reply. Fails if the server reports an error, even in the middle of the pack.
pub fn read_pack<T>(reply: impl Read, read: impl FnOnce(&mut dyn BufRead) -> T) -> io::Result<T> {
    let (mut lines, mut error) = (packet_lines(reply), None);
    // The request names no commit that we have, so the negotiation always ends in `NAK`. Version 2 has none.
    while !matches!(next_line(&mut lines)?.trim_end(), "NAK" | "packfile") {}
    lines.reset_with(&[PacketLineRef::Flush]);
    let result = read(&mut lines.as_read_with_sidebands(|is_error: bool, text: &[u8]| {
        if is_error {
            error = Some(io::Error::other(String::from_utf8_lossy(text).trim().to_owned()));
        }
        ControlFlow::Continue(())
    }));
    error.map_or(Ok(result), Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pack(reply: &str) -> Result<String, String> {
        let read = read_pack(reply.as_bytes(), |pack| io::read_to_string(pack));
        read.and_then(|text| text).map_err(|error| error.to_string())
    }

    /// Frames each line as a packet. An empty one is a flush packet.
    fn framed(lines: &[&str]) -> Vec<u8> {
        let frame =
            |line: &&str| if line.is_empty() { "0000".into() } else { format!("{:04x}{line}\n", line.len() + 5) };
        String::from_iter(lines.iter().map(frame)).into_bytes()
    }

    fn ids() -> [ObjectId; 2] {
        ["a", "b"].map(|digit| ObjectId::from_hex(digit.repeat(40).as_bytes()).unwrap())
    }

    #[test]
    fn a_request_uses_only_what_the_server_advertises() {
        let [a, b] = ids();
        let (tag, peeled) = (format!("{a} refs/tags/v\0shallow other"), format!("{b} refs/tags/v^{{}}"));
        let server = Advertisement::read(&framed(&["# service", "", &tag, &peeled, ""])).unwrap();
        assert_eq!(server.refs, Some([("refs/tags/v".to_owned(), Ref { id: a, peeled: b })].into()));
        let expected = framed(&[&format!("want {a} shallow"), "deepen 8", "", "done"]);
        assert_eq!(server.request(&[a], 8, Some("tree:0")).unwrap(), expected);

        let server = Advertisement::read(&framed(&["version 2", "ls-refs", "fetch=shallow filter", ""])).unwrap();
        let request = String::from_utf8(server.request(&[a], 8, Some("tree:0")).unwrap()).unwrap();
        assert!(request.starts_with("0012command=fetch\n0001") && request.contains("filter tree:0"), "{request}");
    }

    #[test]
    fn a_list_of_refs_is_peeled_and_must_be_whole() {
        let [a, b] = ids();
        let tag = format!("{a} refs/tags/v peeled:{b}");
        assert_eq!(read_list(&framed(&[&tag, ""])).unwrap()["refs/tags/v"], Ref { id: a, peeled: b });
        assert!(read_list(&framed(&[&tag])).is_err() && read_list(b"").is_err());
    }

    #[test]
    fn a_server_that_dies_after_the_service_line_has_not_listed_an_empty_repository() {
        let service = "# service=git-upload-pack";
        assert!(Advertisement::read(&framed(&[service, ""])).is_err());
        assert!(read_list(&framed(&[service, ""])).is_err() && read_list(b"0001").is_err());
        assert_eq!(Advertisement::read(&framed(&[service, "", ""])).unwrap().refs, Some(Refs::new()));
        assert_eq!(read_list(b"0000").unwrap(), Refs::new());
    }

    #[test]
    fn only_the_servers_own_words_are_a_refusal() {
        let refuses = |reply: &str| is_refusal(&read_pack(reply.as_bytes(), |_| ()).unwrap_err());
        assert_eq!(["000eERR no ref", "", "000dpack", "<html>"].map(refuses), [true, false, false, false]);
    }

    #[test]
    fn the_pack_is_band_one_and_any_other_answer_is_an_error() {
        assert_eq!(pack("000fshallow a1\n00000008NAK\n0007\x01PA0007\x02..0007\x01CK0000"), Ok("PACK".into()));
        assert_eq!(pack("0011shallow-info\n0001000dpackfile\n0009\x01PACK0000"), Ok("PACK".into()));
        assert_eq!(pack("0008NAK\n0007\x01PA000a\x03full\n"), Err("full".into()));
        assert!(pack("000eERR no ref").unwrap_err().contains("no ref"));
        assert!(pack("<html>").unwrap_err().contains("not in git's protocol"));
        for cut_or_garbled in
            ["", "0008NA", "0008NAK\n0009\x01PA", "0008NAK\n0004", "0008NAK\n0005\x09", "0003", "ffff"]
        {
            assert!(pack(cut_or_garbled).is_err(), "{cut_or_garbled}");
        }
    }
}
