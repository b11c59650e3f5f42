// The keys and the wheel, for a chart that has `drag(dx, dy)`, `zoom(factor, x, y)` and `show(null)`.

export const ZOOM_STEP = 1.5;
const STEP_PX = 60;
const KEYS = {
  ArrowLeft: (chart) => chart.drag(STEP_PX, 0),
  ArrowRight: (chart) => chart.drag(-STEP_PX, 0),
  ArrowUp: (chart) => chart.drag(0, STEP_PX),
  ArrowDown: (chart) => chart.drag(0, -STEP_PX),
  "+": (chart) => chart.zoom(ZOOM_STEP),
  "=": (chart) => chart.zoom(ZOOM_STEP),
  "-": (chart) => chart.zoom(1 / ZOOM_STEP),
  0: (chart) => chart.show(null),
};

export function listenForPanAndZoom(chart) {
  chart.onkeydown = (event) => {
    if (!KEYS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    KEYS[event.key](chart);
  };
  chart.onwheel = (event) => {
    if (event.ctrlKey || event.metaKey) {
      const turn = Math.max(Math.min(event.deltaY, 40), -40); // a wheel's notch is far more than a pinch's
      chart.zoom(Math.exp(-turn / 120), event.offsetX, event.offsetY);
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      chart.drag(-event.deltaX, 0);
    } else {
      return; // plain scrolling stays the browser's
    }
    event.preventDefault();
  };
}
