// Where a DAG's tasks stand: in columns by depth, each near what it needs.

export const BOX = { width: 148, height: 28 };
const [COLUMN_PITCH, WRAPPED_PITCH, ROW_PITCH] = [BOX.width + 56, BOX.width + 8, BOX.height + 10];
const SCREEN_ASPECT = 2.2;
const TALLEST_COLUMNS = [512, 256, 128, 64, 32, 16];

/** Returns each task's `{ x, y }` by id, and the size of it all. Wide layers wrap if that fills a screen better. */
export function layOut(tasks) {
  const inLayers = [...layers(tasks)];
  const extent = ({ width, height }) => Math.max(width / SCREEN_ASPECT, height);
  const layouts = TALLEST_COLUMNS.map((tallest) => place(inLayers, tallest));
  return layouts.reduce((best, layout) => (extent(layout) < extent(best) ? layout : best));
}

function place(inLayers, tallest) {
  const places = new Map();
  let [x, height] = [0, 0];
  for (const layer of inLayers) {
    const pull = ({ needs }) => needs.reduce((sum, id) => sum + places.get(id).y, 0) / (needs.length || 1);
    const ordered = layer.map((task) => [pull(task), task.id]).sort(([a], [b]) => a - b);
    const columns = Math.ceil(layer.length / tallest);
    const rows = Math.ceil(layer.length / columns);
    ordered.forEach(([, id], position) => {
      const y = (Math.floor(position / columns) - rows / 2) * ROW_PITCH;
      places.set(id, { x: x + (position % columns) * WRAPPED_PITCH, y });
    });
    x += (columns - 1) * WRAPPED_PITCH + COLUMN_PITCH;
    height = Math.max(height, rows * ROW_PITCH);
  }
  for (const corner of places.values()) corner.y += (height + ROW_PITCH - BOX.height) / 2;
  return { places, width: x - COLUMN_PITCH + BOX.width, height };
}

/** Each layer holds the tasks whose last need is in the layer before. */
function* layers(tasks) {
  const unmet = new Map(tasks.map(({ id, needs }) => [id, needs.length]));
  const dependants = new Map(tasks.map(({ id }) => [id, []]));
  for (const task of tasks) for (const need of task.needs) dependants.get(need).push(task);
  const freed = (task) => unmet.set(task.id, unmet.get(task.id) - 1).get(task.id) === 0;
  let layer = tasks.filter(({ needs }) => !needs.length);
  while (layer.length) {
    yield layer;
    layer = layer.flatMap(({ id }) => dependants.get(id).filter(freed));
  }
}
