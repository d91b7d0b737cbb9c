//! What stays the same between visits to a page.

use pipe_data::Rng;
use rand::RngExt;

use super::log_normal::log_normal;

/// A document, script or image.
pub struct Object {
    /// The position of the earlier object that refers to this one. The document is first, and has
    /// none.
    pub parent: Option<usize>,
    pub request_cells: usize,
    /// The median size of the response.
    pub response_cells: f64,
    /// The median time that the object's server takes to respond.
    pub server_seconds: f64,
    /// Whether the object is an advertisement or the like, which comes and goes and varies much in
    /// size.
    pub is_dynamic: bool,
}

/// The objects of a web page, with its document first.
pub struct Page {
    pub objects: Vec<Object>,
}

impl Page {
    pub fn new(median_objects: usize, rng: &mut Rng) -> Self {
        let count = log_normal(rng, median_objects as f64, 0.5).ceil() as usize;
        // Cookies lengthen all of a site's requests, and its servers are all about as quick.
        let long_request_chance = rng.random_range(0.05..0.8);
        let server_seconds = log_normal(rng, 0.06, 0.7);
        let object = |position: usize| Object {
            // The document refers to most objects, and scripts and style sheets to the rest.
            parent: (position > 0)
                .then(|| if rng.random_bool(0.6) { 0 } else { rng.random_range(0..position) }),
            request_cells: 1 + (0..3).filter(|_| rng.random_bool(long_request_chance)).count(),
            response_cells: draw_response_cells(rng),
            server_seconds: log_normal(rng, server_seconds, 0.6),
            is_dynamic: position > 0 && rng.random_bool(0.15),
        };
        let objects = (0..count).map(object).collect();
        Self { objects }
    }

    /// Gives each object a new size with this `chance`. A higher chance changes the same objects in
    /// the same way, and others too.
    pub fn drift(&mut self, chance: f64, rng: &mut Rng) {
        for object in &mut self.objects {
            let (draw, new_size) = (rng.random::<f64>(), draw_response_cells(rng));
            if draw < chance {
                object.response_cells = new_size;
            }
        }
    }
}

fn draw_response_cells(rng: &mut Rng) -> f64 {
    log_normal(rng, 20.0, 1.1)
}
