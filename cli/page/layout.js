// Where the graph's boxes and edges go. dagre's time grows much faster than a graph does, so it gets
// one section at a time, and no edge that spans many layers.

const LONGEST_EDGE = 40;
/** Longer than an edge, so that none crosses two cuts. */
const SHORTEST_SECTION = 48;
const RANK_GAP = 22;

const isLong = (edge) => edge.to.position - edge.from.position > LONGEST_EDGE;
/** Read all through the model, as an attention mask is. Only its first edge is worth drawing. */
const isHub = (vertex) => vertex.to.length > 4 && isLong(vertex.to.at(-1));
const isFar = (edge) => isLong(edge) || (isHub(edge.from) && edge !== edge.from.to[0]);
const nearEdges = (edges) => edges.filter((edge) => !isFar(edge));
const sizeOf = (vertex) => (vertex.isPort ? { width: 210, height: 42 } : { width: 300, height: 72 });

/** Cuts where the fewest tensors cross, and among those where they were made most recently. */
function cutIntoSections(vertices) {
  const crossing = new Array(vertices.length).fill(0);
  for (const { position, to } of vertices) {
    const end = largest(nearEdges(to), (edge) => edge.to.position);
    for (let cut = position + 1; cut <= end; cut++) crossing[cut] += cut - position;
  }
  const sections = [];
  let start = 0;
  while (vertices.length - start > 2 * SHORTEST_SECTION) {
    const choices = crossing.slice(start + SHORTEST_SECTION, start + 2 * SHORTEST_SECTION);
    const cut = start + SHORTEST_SECTION + choices.indexOf(Math.min(...choices));
    sections.push(vertices.slice(start, cut));
    start = cut;
  }
  return start < vertices.length ? [...sections, vertices.slice(start)] : sections;
}

/**
 * Gives each vertex a `box`, around x = 0 and below `top`, and each near edge into one its
 * `points`. The sections before it must have been placed.
 */
function placeSection(section, top) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ align: "UL", ranksep: RANK_GAP, nodesep: 44, edgesep: 18 });
  const edges = section.flatMap((vertex) => nearEdges(vertex.from));
  for (const vertex of section) graph.setNode(vertex.position, sizeOf(vertex));
  for (const { from, to } of edges) {
    // A point stands in for a vertex of the section above.
    if (from.box) graph.setNode(from.position, { width: 1, height: 1 });
    graph.setEdge(from.position, to.position, {});
  }
  dagre.layout(graph);

  const middle = section.map((v) => graph.node(v.position).x).sort((a, b) => a - b)[section.length >> 1];
  const moved = ({ x, y }) => ({ x: x - middle, y: y + top });
  const entering = new Set(edges.filter((edge) => edge.from.box));
  for (const vertex of section) vertex.box = { ...sizeOf(vertex), ...moved(graph.node(vertex.position)) };
  for (const edge of edges) {
    const route = graph.edge(edge.from.position, edge.to.position).points.map(moved);
    const bends = route.slice(entering.has(edge) ? 0 : 1, -1);
    edge.points = [anchor(edge.from.box, bends[0], 1), ...bends, anchor(edge.to.box, bends.at(-1), -1)];
  }
  return {
    edges,
    bottom: top + graph.graph().height + RANK_GAP,
    reach: Math.max(middle, graph.graph().width - middle),
  };
}

/** The point nearest to `toward` on the bottom (1) or the top (-1) of a box. */
function anchor(box, toward, side) {
  const reach = box.width / 2 - 24;
  const x = Math.min(Math.max(toward.x, box.x - reach), box.x + reach);
  return { x, y: box.y + (side * box.height) / 2 };
}

/** An SVG path that rounds the corners at the points, and ends in an arrowhead. */
function pathThrough(points) {
  const end = points.at(-1);
  let path = `M${points[0].x},${points[0].y}`;
  for (let i = 1; i < points.length - 1; i++) {
    const [here, next] = [points[i], points[i + 1]];
    path += `Q${here.x},${here.y} ${(here.x + next.x) / 2},${(here.y + next.y) / 2}`;
  }
  const angle = Math.atan2(end.y - points.at(-2).y, end.x - points.at(-2).x);
  const barb = (turn) => `${end.x - 6 * Math.cos(angle + turn)},${end.y - 6 * Math.sin(angle + turn)}`;
  return `${path}L${end.x},${end.y}M${barb(0.5)}L${end.x},${end.y}L${barb(-0.5)}`;
}
