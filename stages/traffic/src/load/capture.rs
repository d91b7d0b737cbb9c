//! A captured page load: the client's TCP packets that carry new data.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use etherparse::{EtherType, IpNumber, LaxNetSlice, LaxSlicedPacket};
use itertools::Itertools;
use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::{Block, PcapNgReader};
use pipe_data::{Cell, Direction, MAX_CELLS};
use pipe_files::Member;

use super::raw::{Oddity, Raw};

const MAX_MIB: u64 = 2048;

/// The most that Ethernet carries. A larger segment was joined by the network card, and is parted again.
const SEGMENT_BYTES: u32 = 1460;

/// Above the largest packet that libpcap writes.
const BUFFER_BYTES: usize = 300_000;

const PCAPNG: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];

struct Segment {
    time_ns: i64,
    from: SocketAddr,
    to: SocketAddr,
    sequence: u32,
    bytes: u32,
    is_syn: bool,
    /// Whether it opens a connection.
    is_first: bool,
}

/// One direction of a connection.
#[derive(Default)]
struct Flow {
    /// The last sequence number, which goes on counting where TCP's wraps.
    last: i64,
    /// The ends of the stretches that were seen, by their starts.
    seen: BTreeMap<i64, i64>,
}

pub fn is_capture(head: &[u8]) -> bool {
    let magics = [0xa1b2_c3d4u32, 0xa1b2_3c4d].into_iter();
    let mut magics =
        magics.flat_map(|magic| [magic.to_le_bytes(), magic.to_be_bytes()]).chain([PCAPNG]);
    magics.any(|magic| head.starts_with(&magic))
}

pub fn read(file: &Member, clients: &[IpAddr], cell_bytes: Option<u32>) -> Result<Raw> {
    parse(&file.read(MAX_MIB)?, clients, cell_bytes).with_context(|| file.to_string())
}

fn parse(bytes: &[u8], clients: &[IpAddr], cell_bytes: Option<u32>) -> Result<Raw> {
    ensure!(is_capture(bytes), "expected a pcap or pcapng file");
    let (mut raw, mut segments, mut count) = (Raw::default(), Vec::new(), 0);
    let read = each_packet(bytes, |link, time, data, length| {
        segments.extend(segment(link, time, data, length)?);
        count += 1;
        Ok(())
    });
    read.with_context(|| format!("packet {}", count + 1))?;
    if !segments.is_sorted_by_key(|own| own.time_ns) {
        segments.sort_by_key(|own| own.time_ns);
        raw.note(Oddity::Unsorted);
    }
    let clients = if clients.is_empty() { &find_clients(&segments)? } else { clients };
    segments.retain(|own| clients.contains(&own.from.ip()) || clients.contains(&own.to.ip()));
    if segments.len() < count {
        raw.note(Oddity::OtherPackets);
    }
    let openers = segments.iter().filter(|own| own.is_first).map(|own| own.from).collect_vec();
    let (mut flows, mut waiting) = (HashMap::<_, Flow>::new(), [0; 2]);
    for own in &segments {
        let is_outgoing = match [own.from, own.to].map(|end| clients.contains(&end.ip())) {
            [true, true] => {
                let [from, to] = [own.from, own.to].map(|end| openers.contains(&end));
                ensure!(
                    from != to,
                    "both ends of a connection are the client, and its start was not captured"
                );
                from
            }
            [from, _] => from,
        };
        let fresh = flows.entry((own.from, own.to)).or_default().take(own);
        let (unit, waiting) =
            (cell_bytes.unwrap_or(SEGMENT_BYTES), &mut waiting[usize::from(is_outgoing)]);
        *waiting += u64::from(fresh);
        while *waiting >= cell_bytes.map_or(1, u64::from) {
            ensure!(raw.cells.len() < MAX_CELLS, "expected at most {MAX_CELLS} cells");
            let size = (*waiting).min(unit.into());
            raw.cells.push(Cell {
                size: size as u32,
                ..Cell::real(own.time_ns, Direction::of_sign(is_outgoing))
            });
            *waiting -= size;
        }
    }
    ensure!(!raw.cells.is_empty(), "none of its {count} packets carries the client's TCP data");
    raw.finish()
}

/// Visits each packet's link type, time, captured bytes and length on the wire.
fn each_packet(
    bytes: &[u8],
    mut visit: impl FnMut(DataLink, Duration, &[u8], u32) -> Result<()>,
) -> Result<()> {
    let damaged = "it is cut short or damaged";
    if !bytes.starts_with(&PCAPNG) {
        let mut reader = PcapReader::with_capacity(bytes, BUFFER_BYTES).context(damaged)?;
        let link = reader.header().datalink;
        while let Some(packet) = reader.next_packet().transpose().context(damaged)? {
            visit(link, packet.timestamp(), packet.data(), packet.orig_len())?;
        }
        return Ok(());
    }
    let mut reader =
        PcapNgReader::with_capacity(bytes, bytes.len().min(16 << 20)).context(damaged)?;
    while let Some((block, state)) = reader.next_block().transpose().context(damaged)? {
        match block {
            Block::EnhancedPacket(packet) => {
                let interface =
                    state.interfaces().get(packet.interface_id as usize).context(damaged)?;
                visit(interface.linktype, packet.timestamp, &packet.data, packet.original_len)?;
            }
            Block::SimplePacket(_) | Block::Packet(_) => {
                bail!("expected enhanced packet blocks, which have times")
            }
            _ => {}
        }
    }
    Ok(())
}

/// Nothing for a packet that is not TCP.
fn segment(link: DataLink, time: Duration, data: &[u8], length: u32) -> Result<Option<Segment>> {
    let cooked = |kind: usize, header: usize| {
        let kind = EtherType(u16::from_be_bytes(*data.get(kind..)?.first_chunk()?));
        Some(LaxSlicedPacket::from_ether_type(kind, data.get(header..)?))
    };
    let packet = match link {
        DataLink::ETHERNET => LaxSlicedPacket::from_ethernet(data).ok(),
        DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => LaxSlicedPacket::from_ip(data).ok(),
        DataLink::NULL | DataLink::LOOP => {
            data.get(4..).and_then(|ip| LaxSlicedPacket::from_ip(ip).ok())
        }
        DataLink::LINUX_SLL => cooked(14, 16),
        DataLink::LINUX_SLL2 => cooked(0, 20),
        other => bail!("expected Ethernet, IP or Linux's cooked frames, found {other:?}"),
    };
    let Some(net) = packet.and_then(|packet| packet.net) else { return Ok(None) };
    // Sizes come from the headers, since a capture often keeps only the start of each packet.
    let (from, to, header, total): (IpAddr, IpAddr, _, _) = match &net {
        LaxNetSlice::Ipv4(ip) => {
            let own = ip.header();
            (
                own.source_addr().into(),
                own.destination_addr().into(),
                own.slice(),
                usize::from(own.total_len()),
            )
        }
        LaxNetSlice::Ipv6(ip) => {
            let (own, rest) = (ip.header(), usize::from(ip.header().payload_length()));
            (
                own.source_addr().into(),
                own.destination_addr().into(),
                own.slice(),
                rest + 40 * rest.min(1),
            )
        }
        LaxNetSlice::Arp(_) => return Ok(None),
    };
    let is_tcp =
        |own: &&etherparse::LaxIpPayloadSlice| own.ip_number == IpNumber::TCP && !own.fragmented;
    let Some(tcp) = net.ip_payload_ref().filter(is_tcp).map(|own| own.payload) else {
        return Ok(None);
    };
    let start: &[u8; 14] = tcp.first_chunk().context("its TCP header was not captured")?;
    let offset = |part: &[u8]| part.as_ptr().addr() - data.as_ptr().addr();
    // A card that segments for itself is handed a length of 0.
    let end = if total == 0 { length as usize } else { offset(header) + total };
    let bytes = end.checked_sub(offset(tcp) + 4 * usize::from(start[12] >> 4));
    let port = |at: usize| u16::from_be_bytes([start[at], start[at + 1]]);
    Ok(Some(Segment {
        time_ns: time.as_nanos().try_into().context("its time is damaged")?,
        from: (from, port(0)).into(),
        to: (to, port(2)).into(),
        sequence: u32::from_be_bytes([start[4], start[5], start[6], start[7]]),
        bytes: bytes.filter(|&bytes| bytes < 1 << 20).context("its lengths are damaged")? as u32,
        is_syn: start[13] & 0x02 != 0,
        is_first: start[13] & 0x12 == 0x02,
    }))
}

/// Whoever opens the connections that carry data, or else the private end of those that cross to the
/// internet. There may be one address of each IP version.
fn find_clients(segments: &[Segment]) -> Result<Vec<IpAddr>> {
    let ends = |own: &Segment| [own.from.min(own.to), own.from.max(own.to)];
    let used = segments.iter().filter(|own| own.bytes > 0).map(ends).dedup().unique().collect_vec();
    let openers = segments.iter().filter(|own| own.is_first && used.contains(&ends(own)));
    let is_private = |ip: IpAddr| match ip {
        IpAddr::V4(ip) => ip.is_private(),
        IpAddr::V6(ip) => ip.is_unique_local(),
    };
    let inside = used.iter().filter_map(|ends| {
        ends.iter().map(SocketAddr::ip).filter(|&ip| is_private(ip)).exactly_one().ok()
    });
    let candidates =
        [openers.map(|own| own.from.ip()).unique().collect_vec(), inside.unique().collect()];
    let found = candidates.into_iter().find(|all| !all.is_empty() || used.is_empty());
    let found = found.filter(|all| all.iter().map(IpAddr::is_ipv4).all_unique());
    found.context("it does not show which address is the client's; give it as `client`")
}

impl Flow {
    /// How many of a segment's bytes were not seen before.
    fn take(&mut self, segment: &Segment) -> u32 {
        let start = self.last + i64::from(segment.sequence.wrapping_sub(self.last as u32) as i32);
        // The same ports may serve a later connection.
        if segment.is_syn && !self.seen.contains_key(&start) {
            self.seen = BTreeMap::from([(start, start + 1)]);
        }
        self.last = start;
        let start = start + i64::from(segment.is_syn);
        let end = start + i64::from(segment.bytes);
        let (mut fresh, mut joined) = (end - start, (start, end));
        while segment.bytes > 0
            && let Some((&from, &to)) =
                self.seen.range(..=end).next_back().filter(|(_, to)| **to >= start)
        {
            fresh -= to.min(end) - from.max(start);
            joined = (joined.0.min(from), joined.1.max(to));
            self.seen.remove(&from);
        }
        if segment.bytes > 0 {
            self.seen.insert(joined.0, joined.1);
        }
        fresh as u32
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;
    use crate::notation::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn each_byte_counts_once_even_where_the_numbers_wrap(
            first in prop_oneof![Just(u32::MAX - 50), Just(i32::MAX as u32 - 50), any::<u32>()],
            pieces in prop::collection::vec((0..100u32, 0..20u32), 0..30),
        ) {
            let (mut flow, mut seen, end) = (Flow::default(), HashSet::new(), "0.0.0.0:0".parse().unwrap());
            for (offset, bytes) in pieces {
                let sequence = first.wrapping_add(offset);
                let segment = Segment {
                    time_ns: 0, from: end, to: end, sequence, bytes, is_syn: false, is_first: false,
                };
                let fresh = (offset..offset + bytes).filter(|&byte| seen.insert(byte)).count();
                prop_assert_eq!(flow.take(&segment) as usize, fresh);
            }
        }
    }
}
