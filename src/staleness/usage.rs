//! The ways in which a container uses a source.

use std::ops::{Index, IndexMut};

use either::Either;

use crate::{
    api::id::SourceId,
    index::Source,
    intern::Name,
    ledger::ValueDigest,
    model::template::{Container, Mount, Reference},
    policy::VolumePolicy,
};

/// A source that a workload's containers are evaluated against.
#[derive(Clone, Copy)]
pub struct FollowedSource<'a> {
    pub id: &'a SourceId,
    pub source: &'a Source,
    /// `None` if no annotation sets it.
    pub volumes: Option<VolumePolicy>,
    /// The workload lists the source in an annotation without referring to it, so every key counts
    /// as used.
    pub uses_all_keys: bool,
}

/// When a container reads the files of a mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMode {
    /// At its start, so a change needs a restart.
    Once,
    /// While it runs, so it gets the kubelet's updates.
    Live,
    /// It is an init container, and the volume policy says that a change needs no restart.
    Never,
}

impl ReadMode {
    pub fn from_mount(container: &Container, mount: &Mount, volumes: Option<VolumePolicy>) -> Self {
        match volumes {
            _ if mount.sub_path.is_some() => Self::Once,
            Some(VolumePolicy::Restart) => Self::Once,
            None if container.is_init => Self::Once,
            _ if container.is_init => Self::Never,
            _ => Self::Live,
        }
    }
}

/// How the values of a source are passed to a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Channel {
    Env,
    Files,
}

impl Channel {
    pub const ALL: [Self; 2] = [Self::Env, Self::Files];

    /// The references of `container` in this channel, each with its key if it names one.
    pub fn list_references(
        self,
        container: &Container,
    ) -> impl Iterator<Item = (&Reference, Option<&Name>)> {
        match self {
            Self::Env => Either::Left(container.list_env_references()),
            Self::Files => Either::Right(container.list_file_references()),
        }
    }

    /// Env vars cannot have values from `binaryData`.
    pub fn supports_value(self, value: ValueDigest) -> bool {
        self == Self::Files || !value.is_binary
    }
}

/// One value for each [`Channel`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct PerChannel<T> {
    pub env: T,
    pub files: T,
}

impl<T> PerChannel<T> {
    pub fn from_fn(build_value: impl Fn(Channel) -> T) -> Self {
        Self {
            env: build_value(Channel::Env),
            files: build_value(Channel::Files),
        }
    }
}

impl<T> Index<Channel> for PerChannel<T> {
    type Output = T;

    fn index(&self, channel: Channel) -> &T {
        match channel {
            Channel::Env => &self.env,
            Channel::Files => &self.files,
        }
    }
}

impl<T> IndexMut<Channel> for PerChannel<T> {
    fn index_mut(&mut self, channel: Channel) -> &mut T {
        match channel {
            Channel::Env => &mut self.env,
            Channel::Files => &mut self.files,
        }
    }
}
