//! Website fingerprinting: trace formats, the synthetic crawl, defenses and trace features.

mod coarsen;
mod cut;
mod defense;
mod features;
mod interleave;
mod join;
mod load;
mod merge;
#[cfg(test)]
mod notation;
mod part;
mod python;
mod select;
mod survey;
mod synthetic;

use pipe_engine::Kind;

pub use survey::survey;

/// The stages of this crate.
pub fn kinds() -> Vec<Kind> {
    vec![
        Kind::of::<load::Load>(),
        Kind::of::<synthetic::Synthetic>(),
        Kind::of::<select::Select>(),
        Kind::of::<part::PartOfSplit>(),
        Kind::of::<join::Join>(),
        Kind::of::<merge::Merge>(),
        Kind::of::<cut::Cut>(),
        Kind::of::<coarsen::Coarsen>(),
        Kind::of::<defense::none::Undefended>(),
        Kind::of::<python::defense::PythonDefense>(),
        Kind::of::<defense::tamaraw::Tamaraw>(),
        Kind::of::<defense::wtf_pad::WtfPad>(),
        Kind::of::<defense::front::Front>(),
        Kind::of::<defense::regulator::RegulaTor>(),
        Kind::of::<defense::buflo::Buflo>(),
        Kind::of::<defense::dynaflow::DynaFlow>(),
        Kind::of::<defense::palette::Palette>(),
        Kind::of::<defense::traffic_sliver::TrafficSliver>(),
        Kind::of::<defense::maybenot::Maybenot>(),
        Kind::of::<defense::maybenot::ephemeral::Ephemeral>(),
        Kind::of::<python::features::PythonFeatures>(),
        Kind::of::<features::sequence::Sequence>(),
        Kind::of::<features::metadata::Metadata>(),
        Kind::of::<features::counts::Counts>(),
        Kind::of::<features::kfp::Kfp>(),
        Kind::of::<features::wefde::Wefde>(),
        Kind::of::<features::cumul::Cumul>(),
        Kind::of::<features::rocket::Rocket>(),
        Kind::of::<features::tam::Tam>(),
        Kind::of::<features::wfcat::Wfcat>(),
        Kind::of::<features::laserbeak::Laserbeak>(),
        Kind::of::<features::ares::Ares>(),
    ]
}
