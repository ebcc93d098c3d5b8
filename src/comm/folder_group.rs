//! The ranks that see one and the same folder, and so can share work whose results go there.

use std::collections::HashMap;
use std::fs;
use std::path::{self, Path};

use super::{Comm, from_rank_0, gather, host, settle};
use crate::base::Result;
use crate::base::deadline::Deadline;
use crate::settings::Seed;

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
    /// A path does not say whether it is shared, so a scout on each host leaves a mark there, and
    /// then looks whose marks it sees. Where none can be left, each host is a crew.
    pub fn of(folder: &Path, task: u64, deadline: Deadline, comm: &dyn Comm) -> Result<Self> {
        let folder = path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
        let prefix = format!(".mark-{:x}-", from_rank_0(comm, || Ok(Seed::Random.draw()))?);
        let views = gather(comm, &(host(), folder.display().to_string()))?;
        let mut firsts = HashMap::new();
        let scouts: Vec<usize> =
            (0..).zip(views).map(|(rank, view)| *firsts.entry(view).or_insert(rank)).collect();
        let is_scout = scouts[comm.rank()] == comm.rank();

        let mark = folder.join(format!("{prefix}{}", comm.rank()));
        let (made, left) = (folder.clone(), mark.clone());
        let leave = move || Ok(fs::create_dir_all(&made).and_then(|()| fs::write(&left, "")).ok());
        settle(comm, is_scout.then(|| deadline.run(folder.display(), leave)).transpose())?;
        let listed = folder.clone();
        let look = move || Ok(lowest_mark(&listed, &prefix));
        let seen = settle(comm, is_scout.then(|| deadline.run(folder.display(), look)).transpose());
        if is_scout {
            let _ = fs::remove_file(mark);
        }

        let all = gather(comm, &(seen?.flatten(), task))?;
        let crew_of = |rank: usize| (all[scouts[rank]].0.unwrap_or(scouts[rank]), all[rank].1);
        let mates = (0..comm.size()).filter(|&rank| crew_of(rank) == crew_of(comm.rank()));
        let place = mates.clone().take_while(|&rank| rank < comm.rank()).count();
        let leader = mates.clone().next().expect("a rank is its own mate");
        Ok(Self { place, size: mates.count(), leader })
    }

    /// This rank's share of `items`.
    pub fn share<I: Iterator>(self, items: I) -> impl Iterator<Item = I::Item> {
        items.skip(self.place).step_by(self.size)
    }
}

fn lowest_mark(folder: &Path, prefix: &str) -> Option<usize> {
    let names = folder.read_dir().ok()?.flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.strip_prefix(prefix)?.parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::comm::InProcess;

    #[test]
    fn ranks_are_grouped_by_the_folder_they_see_whatever_they_call_it() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("a")).unwrap();
        std::os::unix::fs::symlink("a", root.path().join("link")).unwrap();
        let ranks = [("a", 0), ("b", 0), ("link", 0), ("b", 0), ("a", 1), ("a", 0)];
        let crews = InProcess::run(ranks.len(), |comm| {
            let ((name, task), deadline) = (ranks[comm.rank()], Deadline(Duration::from_secs(60)));
            let folder_group =
                FolderGroup::of(&root.path().join(name), task, deadline, comm).unwrap();
            (folder_group.place, folder_group.size)
        });
        assert_eq!(crews, [(0, 3), (0, 2), (1, 3), (1, 2), (0, 1), (2, 3)]);
        assert_eq!(root.path().join("a").read_dir().unwrap().count(), 0);
    }
}
