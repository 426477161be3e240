//! The stored formats. Each version has its own frozen types, so a change to an in-memory type cannot change stored
//! bytes. Every version is read, and only the latest is written.

mod data_type;
mod frame;
#[cfg(test)]
mod tests;
pub mod v1;
pub mod v2;

use self::frame::Version;
use super::entry::EntryVisitor;
use super::manifest::CheckpointManifest;
use super::operator_identity::OperatorIdentity;

impl CheckpointManifest {
    pub fn encode(&self) -> anyhow::Result<Vec<u8>> {
        v2::encode_manifest(self, Vec::new())
    }

    pub fn decode(object: &[u8]) -> anyhow::Result<Self> {
        let (header, body) = frame::split_header(object)?;
        frame::verify_checksum(body, header.checksum)?;
        match header.version {
            Version::V1 => v1::decode_manifest(body),
            Version::V2 => v2::decode_manifest(body),
        }
    }

    /// Format 1 stored the same text for some different identities, such as for the key field `a or b` and for the
    /// key fields `a` and `b`. Replaces each identity from such text with the one in `job_identities` that has it,
    /// preferring that of the node with the same name.
    pub fn resolve_v1_identities(&mut self, job_identities: &[(&str, OperatorIdentity)]) {
        if !self.has_v1_identities {
            return;
        }
        let nodes = self.nodes.iter_mut().map(|(name, node)| (Some(name.as_str()), node));
        for (name, node) in nodes.chain(self.retired_sinks.iter_mut().map(|sink| (None, &mut sink.snapshot))) {
            let Some(text) = v1::identity::format_identity(&node.identity) else { continue };
            let candidates = job_identities
                .iter()
                .filter(|(_, identity)| v1::identity::format_identity(identity).as_ref() == Some(&text));
            if let Some((_, identity)) = candidates.max_by_key(|(candidate_name, _)| Some(*candidate_name) == name) {
                node.identity = identity.clone();
            }
        }
    }
}

/// Visits the entries of a segment of any version. `expected_checksum` is from the manifest.
pub fn decode_segment(object: &[u8], expected_checksum: u32, visit: &mut EntryVisitor) -> anyhow::Result<()> {
    let (header, body) = frame::split_header(object)?;
    anyhow::ensure!(
        header.checksum == expected_checksum,
        "it is corrupt: the manifest expects the checksum {expected_checksum:08x}, but the segment has {:08x}",
        header.checksum
    );
    match header.version {
        Version::V1 => v1::decode_segment(body, header.checksum, visit),
        Version::V2 => v2::decode_segment(body, header.checksum, visit),
    }
}
