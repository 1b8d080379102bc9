// vl-convert bundles this with vegaEmbed, so that the page fetches nothing.
export default {
  render({ model, el }) {
    let embedded, spec, tables = {};
    let queue = Promise.resolve();

    async function update() {
      // Reading the model only now skips any states that passed while the last one was drawn.
      const [nextSpec, nextTables] = [model.get("spec"), model.get("tables")];
      if (nextSpec === spec && nextTables === tables) return;
      if (nextSpec !== spec) {
        const datasets = {};
        for (const name in nextTables) datasets[name] = JSON.parse(nextTables[name]);
        const stage = document.createElement("div");
        const options = { renderer: "svg", actions: false };
        const next = await vegaEmbed(stage, { ...JSON.parse(nextSpec), datasets }, options);
        embedded?.finalize();
        embedded = next;
        el.replaceChildren(stage);
      } else {
        for (const name in nextTables) {
          if (nextTables[name] !== tables[name]) embedded.view.data(name, JSON.parse(nextTables[name]));
        }
        await embedded.view.runAsync();
      }
      [spec, tables] = [nextSpec, nextTables];
      el.dataset.drawn = Number(el.dataset.drawn ?? 0) + 1;
    }

    const schedule = () => (queue = queue.then(update).catch(console.error));
    model.on("change:spec", schedule);
    model.on("change:tables", schedule);
    schedule();
    return () => embedded?.finalize();
  },
};
