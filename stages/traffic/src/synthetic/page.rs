//! What stays the same between visits to a page.

use pipe_data::Rng;
use rand::RngExt;

use super::log_normal;

/// A document, script or image.
pub struct Object {
    /// The earlier object that refers to it. The document is first, and has none.
    pub parent: Option<usize>,
    pub request_cells: usize,
    pub response_cells: f64,
    /// How long its server takes to answer.
    pub server_seconds: f64,
    /// An advertisement or the like, which comes and goes and varies much in size.
    pub dynamic: bool,
}

pub struct Page {
    pub objects: Vec<Object>,
}

impl Page {
    pub fn new(median_objects: usize, rng: &mut Rng) -> Self {
        let count = log_normal(rng, median_objects as f64, 0.5).ceil() as usize;
        // Cookies lengthen all of a site's requests, and its servers are all about as quick.
        let long_requests = rng.random_range(0.05..0.8);
        let server_seconds = log_normal(rng, 0.06, 0.7);
        let object = |position: usize| Object {
            // The document refers to most objects, and scripts and style sheets to the rest.
            parent: (position > 0).then(|| match rng.random_bool(0.6) {
                true => 0,
                false => rng.random_range(0..position),
            }),
            request_cells: 1 + (0..3).filter(|_| rng.random_bool(long_requests)).count(),
            response_cells: log_normal(rng, 20.0, 1.1),
            server_seconds: log_normal(rng, server_seconds, 0.6),
            dynamic: position > 0 && rng.random_bool(0.15),
        };
        let objects = (0..count).map(object).collect();
        Self { objects }
    }
}
