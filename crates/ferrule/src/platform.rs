//! Everything that differs between operating systems.

use std::{fs, io, path::Path};

pub(crate) use system::*;

/// A blocking stream that replies are written to.
pub(crate) trait Output: io::Write + Send {
    /// True only if a write of so many bytes is sure not to block.
    fn takes_at_once(&self, _bytes: usize) -> bool {
        false
    }
}

impl Output for Box<dyn io::Write + Send> {}
impl Output for io::Sink {}

/// Makes a folder, and any above it, that only its owner can enter. Windows relies on the profile's own rights.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Options with which a new file can be read only by its owner.
pub fn private_file() -> fs::OpenOptions {
    #[cfg_attr(not(unix), allow(unused_mut))]
    let mut options = fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

#[cfg(unix)]
mod system {
    use std::{
        ffi::{OsStr, OsString},
        fs::File,
        io::{self, ErrorKind, Read, Write},
        os::fd::AsFd,
        process::Stdio,
    };

    use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessGroup};
    use rustix::{
        event::{PollFd, PollFlags, poll},
        process::{Pid, Signal, kill_process, kill_process_group},
    };

    /// A standard stream that blocks even if the parent left it non-blocking.
    struct Stream(File);

    impl Stream {
        fn patiently<T>(&self, ready: PollFlags, mut attempt: impl FnMut(&File) -> io::Result<T>) -> io::Result<T> {
            loop {
                match attempt(&self.0) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {
                        poll(&mut [PollFd::new(&self.0, ready)], None)?;
                    }
                    outcome => return outcome,
                }
            }
        }
    }

    impl Read for Stream {
        fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
            self.patiently(PollFlags::IN, |mut file| file.read(space))
        }
    }

    impl super::Output for Stream {
        fn takes_at_once(&self, bytes: usize) -> bool {
            let is_ready = || poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], Some(&Default::default())) == Ok(1);
            bytes <= rustix::pipe::PIPE_BUF && is_ready()
        }
    }

    impl Write for Stream {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.patiently(PollFlags::OUT, |mut file| file.write(bytes))
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    /// Takes stdin and stdout for the protocol alone. From here on, `println!` and child processes write to
    /// stderr and read nothing.
    pub fn take_stdio() -> io::Result<(impl Read + Send, impl super::Output)> {
        let input = io::stdin().as_fd().try_clone_to_owned()?;
        let output = io::stdout().as_fd().try_clone_to_owned()?;
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        rustix::stdio::dup2_stdout(io::stderr())?;
        Ok((Stream(input.into()), Stream(output.into())))
    }

    /// Raises the soft limit on open files, which is often 1,024, as far towards `wanted` as is allowed.
    #[cfg(feature = "http-server")]
    pub fn allow_descriptors(wanted: usize) {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let wanted = maximum.unwrap_or(u64::MAX).min(wanted as u64);
        if current.is_some_and(|current| current < wanted) {
            let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
        }
    }

    /// The file that a command name stands for. Here the system's own search does.
    pub fn resolve_program(program: &OsStr) -> OsString {
        program.to_owned()
    }

    /// A child has this variable, and passes it on even to descendants that leave its process group.
    const MARK: &str = "FERRULE_PROCESS_TREE";

    /// Waits until we have gone, and then kills the process group `$1` and, on Linux, all that have the variable `$2`.
    const REAPER: &str = r#"read -r _; kill -s KILL -- "-$1"
        for found in $(grep -lsF "$2" /proc/[0-9]*/environ); do found=${found#/proc/}; kill -s KILL "${found%/*}"; done"#;

    /// Makes the child the root of a tree that can be ended as one. `mark` tells it from every other tree.
    pub fn contain(command: &mut CommandWrap, mark: &str) {
        command.command_mut().env(MARK, mark);
        command.wrap(ProcessGroup::leader());
        #[cfg(target_os = "linux")]
        command.wrap(process_wrap::tokio::PropagateThreadDeath::default());
    }

    /// A child's process group, and the descendants that were seen to have left it.
    pub struct ProcessTree {
        root: Option<Pid>,
        seen: Vec<Pid>,
        /// Ends the tree if we are killed and cannot. It notices by the end of its input. A system with no shell has none.
        reaper: Option<tokio::process::Child>,
    }

    impl ProcessTree {
        pub fn of(child: &dyn ChildWrapper, mark: &str) -> Self {
            let start_reaper = |root: u32| {
                let mut shell = tokio::process::Command::new("/bin/sh");
                shell.args(["-c", REAPER, "ferrule-reaper", &root.to_string(), &format!("{MARK}={mark}")]);
                shell.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).current_dir("/");
                // In a group of its own, a signal to ours does not take it along.
                shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn().ok()
            };
            let (root, reaper) =
                (child.id().and_then(|id| Pid::from_raw(id as i32)), child.id().and_then(start_reaper));
            ProcessTree { root, seen: Vec::new(), reaper }
        }

        /// Notes the descendants while their parents still live. Only Linux can tell.
        pub fn survey(&mut self) {
            let mut parents: Vec<Pid> = self.root.into_iter().collect();
            while let Some(parent) = parents.pop() {
                let threads = std::fs::read_dir(format!("/proc/{}/task", parent.as_raw_nonzero()));
                for thread in threads.into_iter().flatten().flatten() {
                    let children = std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
                    let children = children.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?));
                    parents.extend(children.clone());
                    self.seen.extend(children);
                }
            }
        }

        /// Asks every process to end.
        pub fn terminate(&self) {
            self.signal(Signal::TERM);
        }

        /// Ends every process.
        pub fn kill(&mut self, _: &mut dyn ChildWrapper) {
            self.signal(Signal::KILL);
            (self.root, self.seen) = (None, Vec::new());
            if let Some(mut reaper) = self.reaper.take() {
                let _ = reaper.start_kill();
            }
        }

        fn signal(&self, signal: Signal) {
            // Failure means that the process has already gone.
            let _ = self.root.map(|root| kill_process_group(root, signal));
            for &process in &self.seen {
                let _ = kill_process(process, signal);
            }
        }
    }
}

#[cfg(windows)]
mod system {
    use std::{
        ffi::{OsStr, OsString},
        io::{self, Read, Write},
    };

    use process_wrap::tokio::{ChildWrapper, CommandWrap, JobObject, KillOnDrop};

    pub fn take_stdio() -> io::Result<(impl Read + Send, impl super::Output)> {
        Ok((io::stdin(), Box::new(io::stdout()) as Box<dyn Write + Send>))
    }

    #[cfg(feature = "http-server")]
    pub fn allow_descriptors(_: usize) {}

    /// Windows starts only `.exe` files by bare name, and `npx` is `npx.cmd`.
    pub fn resolve_program(program: &OsStr) -> OsString {
        which::which(program).map_or_else(|_| program.to_owned(), Into::into)
    }

    /// A job object ends its whole tree when it is closed, also if we are killed.
    pub fn contain(command: &mut CommandWrap, _mark: &str) {
        command.wrap(KillOnDrop).wrap(JobObject);
    }

    pub struct ProcessTree;

    impl ProcessTree {
        pub fn of(_: &dyn ChildWrapper, _mark: &str) -> Self {
            ProcessTree
        }

        pub fn survey(&mut self) {}

        pub fn terminate(&self) {}

        pub fn kill(&mut self, child: &mut dyn ChildWrapper) {
            let _ = child.start_kill();
        }
    }
}
