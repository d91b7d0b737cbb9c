//! The layouts of trace sets, and how to tell them apart.

use std::path::Path;

use anyhow::{Result, bail};
use pipe_files::Member;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{arrays, capture, text};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// A file for each trace, with a time and a signed number on each line. Gong's, Tik-Tok's and k-FP's
    /// sets are so too.
    Wang,
    /// A file for each trace, with lines such as `3999,s,514`, in a folder for each site.
    Maybenot,
    /// Tor's circuit padding events. In a name such as `57-3`, 5 is the site and 7 the subpage.
    Circpad,
    /// A pcap or pcapng file for each trace.
    Pcap,
    /// A folder of pickles such as `X_train_NoDef.pkl` and `y_train_NoDef.pkl`.
    Df,
    /// `.npz` with directions in `data`, and `labels`.
    Awf,
    /// `.npz` with direction times time in `X`, and `y`.
    Wflib,
    /// `.npz` with `dir_seq`, `time_seq`, `metadata` and `labels`.
    VarCnn,
    /// HDF5 with `/circuits`.
    Gtt23,
}

impl Format {
    pub fn name(self) -> &'static str {
        ["wang", "maybenot", "circpad", "pcap", "df", "awf", "wflib", "var-cnn", "gtt23"]
            [self as usize]
    }

    pub fn has_a_file_for_each_trace(self) -> bool {
        matches!(self, Self::Wang | Self::Maybenot | Self::Circpad | Self::Pcap)
    }

    /// By the first files that show it. Any other among them is then refused by that format's reader.
    pub fn recognise(files: &[Member], scratch: &Path) -> Result<Self> {
        for file in files.iter().take(20) {
            let head = file.head(4096)?;
            return Ok(match &head[..] {
                _ if capture::is_capture(&head) => Self::Pcap,
                [b'P', b'K', 3, 4, ..] => arrays::recognise(file, scratch)?,
                [0x89, b'H', b'D', b'F', ..] => Self::Gtt23,
                [0x93, b'N', b'U', b'M', ..] => {
                    bail!("{file}: a lone array has no labels; save both in an `.npz`")
                }
                [0x80, 2..=5, ..] | [b'(', b'l', ..] | [b']', b'q', ..] => Self::Df,
                _ if head.starts_with(b"cnumpy") => Self::Df,
                _ => match text::recognise(&head) {
                    Some(format) => format,
                    None => continue,
                },
            });
        }
        Ok(Self::Wang)
    }
}
