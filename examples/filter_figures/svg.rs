//! Just enough SVG for two pictures.

pub const INK: &str = "#1f2933";
pub const FAINT: &str = "#d5dae0";
pub const BLUE: &str = "#2563a8";
pub const ORANGE: &str = "#c8560a";

pub struct Svg(String);

impl Svg {
    pub fn new(width: u32, height: u32, title: &str) -> Self {
        Self(format!(
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' \
             width='{width}' font-family='sans-serif' font-size='13' fill='{INK}'>\n\
             <title>{title}</title>\n<rect width='{width}' height='{height}' fill='white'/>\n"
        ))
    }

    /// `anchor` is `start`, `middle` or `end`.
    pub fn text(&mut self, [x, y]: [f64; 2], anchor: &str, text: impl std::fmt::Display) {
        self.0 += &format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{text}</text>\n");
    }

    pub fn line(&mut self, points: impl IntoIterator<Item = [f64; 2]>, colour: &str) {
        let points: Vec<_> = points.into_iter().map(|[x, y]| format!("{x:.1},{y:.1}")).collect();
        let points = points.join(" ");
        self.0 += &format!("<polyline points='{points}' fill='none' stroke='{colour}'/>\n");
    }

    pub fn dot(&mut self, [x, y]: [f64; 2], colour: &str) {
        self.0 += &format!("<circle cx='{x:.1}' cy='{y:.1}' r='3' fill='{colour}'/>\n");
    }

    pub fn cell(&mut self, [x, y]: [f64; 2], [width, height]: [f64; 2], fill: &str) {
        self.0 += &format!(
            "<rect x='{x}' y='{y}' width='{width}' height='{height}' fill='{fill}' stroke='{FAINT}'/>\n"
        );
    }

    pub fn finish(self) -> String {
        self.0 + "</svg>\n"
    }
}
