//! Small files that stand for gigabytes. Each is refused by its limit, within 4 GB of memory.

use pretrain_loader::Dtype;

use crate::support::*;

const MIB: usize = 1 << 20;

fn inspect(folder: &Folder, flags: &str) -> Finished {
    folder.alone(&format!("inspect --json --data-path {flags}")).after("ulimit -v 4000000").finish()
}

/// A gzip file that unpacks to `start`, and then to so many `mib` of `filler` over and over.
fn gzip_bomb(start: &str, filler: &str, mib: usize) -> Vec<u8> {
    [gzip(start), gzip(filler.repeat(MIB / filler.len())).repeat(mib)].concat()
}

#[test]
fn olmos_rows() {
    let folder = Folder::new();
    folder.raw("a.npy", Dtype::Uint16, 0..5);
    for (filler, limit) in [("7", "1 MiB"), (",", "1 MiB"), ("\n", "1 MiB"), ("5,5\n", "empty")] {
        folder.write("a.csv.gz", gzip_bomb("0,5\n", filler, 4096));
        inspect(&folder, "a.npy").fails(1, &["a.csv.gz: line", "limit", limit]);
    }
}

#[test]
fn a_tars_long_names_and_pax_records() {
    let folder = Folder::new();
    for kind in [tar::EntryType::GNULongName, tar::EntryType::GNULongLink, tar::EntryType::XHeader]
    {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(7 << 30);
        header.set_cksum();
        folder.write("a.tar", header.as_bytes());
        folder.resize("a.tar", 8 << 30);
        inspect(&folder, "a.tar").fails(1, &["a.tar", "long name", "limit of 1 MiB"]);
    }
}

#[test]
fn a_gzipped_member() {
    let folder = Folder::new();
    folder.tar("a.tar", &[("0.json.gz", gzip_bomb("[", "0,", 4096))]);
    inspect(&folder, "a.tar").fails(1, &["a.tar", "0.json.gz", "limit of 32 MiB"]);
}

/// Comparing each with those before it would take 2 × 10^10 comparisons, which the job's timeout
/// does not allow.
#[test]
fn a_tar_whose_members_share_a_key() {
    let folder = Folder::new();
    let mut members: Vec<_> = (0..200_000).map(|nth| (format!("0.{nth:06}"), "")).collect();
    members.push(("0.json".into(), "[1, 2]"));
    folder.tar("a.tar", &members);
    assert_eq!(inspect(&folder, "a.tar --field json").json(0)["tokens"], 2);
}

#[test]
fn a_list_of_shards() {
    let folder = Folder::new();
    folder.write("d/index.json", "{");
    folder.resize("d/index.json", 8 << 30);
    inspect(&folder, "d").fails(1, &["index.json", "limit of 512 MiB"]);
    let formats = r#""","#.repeat(1 << 20);
    folder.write(
        "d/index.json",
        format!(r#"{{"chunks": [], "config": {{"data_format": [{formats}""]}}}}"#),
    );
    inspect(&folder, "d").fails(1, &["index.json", "limit of 1048576 entries"]);
}

#[test]
fn the_offsets_of_mds() {
    let folder = Folder::new();
    let schema = &mds_of(&[("tokens", "ndarray:int32")], &[])[8..];
    let samples = 1_000_000_000;
    let end_of_offsets = 4 * (samples + 2);
    let len = end_of_offsets + schema.len() as i64;
    folder.raw("a.mds", Dtype::Uint32, [samples, len]);
    folder.patch("a.mds", end_of_offsets as u64 - 4, &stored(Dtype::Uint32, [len]));
    folder.patch("a.mds", end_of_offsets as u64, schema);
    inspect(&folder, "a.mds").fails(1, &["a.mds", "sample 0", "damaged"]);
}

#[test]
fn packed_shards() {
    let folder = Folder::new();
    let shard = mds_of(&[("tokens", "ndarray:int32")], &[]);
    folder.write("a.mds.zstd", [zstd(shard), zstd(vec![0; MIB]).repeat(8192)].concat());
    inspect(&folder, "a.mds.zstd").fails(1, &["a.mds.zstd", "one whole shard"]);
    folder.write("a.mds.snappy", [0xff, 0xff, 0xff, 0xff, 0x0f, 0]);
    inspect(&folder, "a.mds.snappy").fails(1, &["a.mds.snappy", "limit of 1 GiB"]);
}

#[test]
fn a_sample_with_a_mask() {
    let folder = Folder::new();
    let sample = sample_of(&[vec![1; 5 * MIB], vec![1; 5 * MIB]]);
    folder.write("a.mds", mds_of(&[("tokens", "bytes"), ("mask", "bytes")], &[sample]));
    inspect(&folder, "a.mds --dtype uint8").fails(1, &["a.mds", "limit", "4194304"]);
}

#[test]
fn manifests() {
    let folder = Folder::new();
    folder.nemo(2);
    let flags = "audio_{0..1}.tar --manifest manifest_{0..1}.json";
    folder.write("manifest_1.json", gzip_bomb("{", " ", 4096));
    inspect(&folder, flags).fails(1, &["manifest_1.json: line 1", "limit of 8 MiB"]);

    // The name is held twice, so half a gigabyte of such lines reaches the limit.
    let line = format!("{{\"audio_filepath\": \"{}\"}}\n", "a".repeat(MIB / 2));
    for name in ["manifest_0.json", "manifest_1.json"] {
        folder.write(name, zstd(&line).repeat(8192));
    }
    inspect(&folder, flags).fails(1, &["manifest_", "limit of 1 GiB"]);
}

#[test]
fn datatroves_metadata() {
    let folder = Folder::new();
    folder.datatrove("a", &[vec![1, 2]]);
    folder.resize("a.ds.metadata", 8 << 30);
    inspect(&folder, "a").fails(1, &["a.ds.metadata", "three short lines"]);
}
