//! The ranks that see one and the same folder, and so can share work whose results go there.

use std::collections::HashMap;
use std::path::{self, Path, PathBuf};

use super::collectives::Comm;
use super::exchange::{from_rank_0, gather, lowest_rank_that, settle};
use super::host::host;
use crate::base::Result;
use crate::base::progress::Deadline;
use crate::base::random::random;
use crate::storage::disk;

/// All ranks if the folder is on a shared file system, and those of one host if it is local.
#[derive(Clone, Copy, Debug)]
pub struct FolderGroup {
    /// This rank's number within it.
    pub place: usize,
    pub size: usize,
    /// The rank in its place 0.
    #[cfg_attr(not(feature = "prepare"), expect(dead_code))]
    pub leader: usize,
}

impl FolderGroup {
    /// Every rank must call this. It creates `folder`. Only ranks with the same `task` are put
    /// together.
    ///
    /// A path does not say whether it is shared, so rank 0 leaves a mark there, and the others look
    /// for it.
    pub fn of(folder: &Path, task: u64, deadline: Deadline, comm: &dyn Comm) -> Result<Self> {
        let folder = path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
        let look = |folder: &Path, prefix: &str| disk::is_there(&mark_of(0, folder, prefix));
        let sees_mark = exchange_marks(&folder, comm.rank() == 0, look, deadline, comm)?;
        let is_with_rank_0 = from_rank_0(comm, || Ok(task))? == task && sees_mark;
        match lowest_rank_that(comm, !is_with_rank_0)? {
            None => Ok(Self { place: comm.rank(), size: comm.size(), leader: 0 }),
            Some(_) => Self::among_several(&folder, task, deadline, comm),
        }
    }

    /// One rank of each host leaves a mark, and then looks whose marks it sees. Where none can be
    /// left, each host is a group. Every rank hears from every other.
    fn among_several(
        folder: &Path,
        task: u64,
        deadline: Deadline,
        comm: &dyn Comm,
    ) -> Result<Self> {
        let markers = markers_of(folder, comm)?;
        let is_marker = markers[comm.rank()] == comm.rank();
        let look =
            move |folder: &Path, prefix: &str| is_marker.then(|| lowest_mark(folder, prefix))?;
        let lowest_seen = exchange_marks(folder, is_marker, look, deadline, comm)?;

        let reports = gather(comm, &(lowest_seen, task))?;
        let group_of = |rank: usize| {
            let (lowest_seen, _) = reports[markers[rank]];
            let (_, task) = reports[rank];
            (lowest_seen.unwrap_or(markers[rank]), task)
        };
        let mine = group_of(comm.rank());
        let members: Vec<_> = (0..comm.size()).filter(|&rank| group_of(rank) == mine).collect();
        let place = members.partition_point(|&rank| rank < comm.rank());
        Ok(Self { place, size: members.len(), leader: members[0] })
    }

    /// This rank's share of `items`.
    pub fn share<I: Iterator>(self, items: I) -> impl Iterator<Item = I::Item> {
        items.skip(self.place).step_by(self.size)
    }
}

/// Every rank must call this. For each rank, the lowest with the same host and the same `folder`.
fn markers_of(folder: &Path, comm: &dyn Comm) -> Result<Vec<usize>> {
    let views = gather(comm, &(host(), folder.display().to_string()))?;
    let mut lowest = HashMap::new();
    let mut markers = Vec::with_capacity(views.len());
    for (rank, view) in views.into_iter().enumerate() {
        markers.push(*lowest.entry(view).or_insert(rank));
    }
    Ok(markers)
}

/// Every rank must call this. While the markers' marks are in `folder`, each rank does `look`,
/// given that folder and how their names begin.
fn exchange_marks<T: Send + 'static>(
    folder: &Path,
    is_marker: bool,
    look: impl FnOnce(&Path, &str) -> T + Send + 'static,
    deadline: Deadline,
    comm: &dyn Comm,
) -> Result<T> {
    let prefix = format!(".mark-{:x}-", from_rank_0(comm, || Ok(random()))?);
    let mark = mark_of(comm.rank(), folder, &prefix);

    let leave = {
        let folder = folder.to_owned();
        let mark = mark.clone();
        move || Ok(disk::create_folder(&folder).and_then(|()| disk::create_empty(&mark)).is_ok())
    };
    settle(comm, is_marker.then(|| deadline.run(folder.display(), leave)).transpose())?;

    let look = {
        let folder = folder.to_owned();
        move || Ok(look(&folder, &prefix))
    };
    let seen = settle(comm, deadline.run(folder.display(), look));
    if is_marker {
        let _ = disk::remove_file(mark);
    }
    seen
}

fn mark_of(rank: usize, folder: &Path, prefix: &str) -> PathBuf {
    folder.join(format!("{prefix}{rank}"))
}

fn lowest_mark(folder: &Path, prefix: &str) -> Option<usize> {
    let marks = disk::files_beginning(folder, prefix).ok()?;
    let rank_of = |mark: &Path| mark.file_name()?.to_str()?.strip_prefix(prefix)?.parse().ok();
    marks.iter().filter_map(|mark| rank_of(mark)).min()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::comm::InProcess;

    #[test]
    fn ranks_are_grouped_by_the_folder_they_see_whatever_they_call_it() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("a")).unwrap();
        std::os::unix::fs::symlink("a", root.path().join("link")).unwrap();
        let ranks = [("a", 0), ("b", 0), ("link", 0), ("b", 0), ("a", 1), ("a", 0)];
        let groups = InProcess::run(ranks.len(), |comm| {
            let (name, task) = ranks[comm.rank()];
            let deadline = Deadline(Duration::from_secs(60));
            let folder_group =
                FolderGroup::of(&root.path().join(name), task, deadline, comm).unwrap();
            (folder_group.place, folder_group.size)
        });
        assert_eq!(groups, [(0, 3), (0, 2), (1, 3), (1, 2), (0, 1), (2, 3)]);
        assert_eq!(root.path().join("a").read_dir().unwrap().count(), 0);
    }
}
