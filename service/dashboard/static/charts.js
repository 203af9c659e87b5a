// Draws each element's `data-chart`. Names and values come from users, so they reach ECharts only through
// formatter functions and text nodes: a string there would be read as a template or as HTML.
"use strict";

(() => {
  const SHAPES = [
    ["circle", "●"],
    ["rect", "■"],
    ["triangle", "▲"],
    ["diamond", "◆"],
    ["path://M0 0H2L1 2Z", "▼"],
    ["path://M3 0H5V3H8V5H5V8H3V5H0V3H3Z", "✚"],
    ["path://M10 0L13 6.5L20 7.5L15 12.5L16 20L10 16.5L4 20L5 12.5L0 7.5L7 6.5Z", "★"],
    ["path://M2 0V2H0Z", "◢"],
  ];
  const SERIES = 9;
  const LETTER = 7; // about as wide in pixels, on an axis
  const drawn = new Map();

  function element(tag, text, className = "") {
    return Object.assign(document.createElement(tag), { textContent: text, className });
  }

  // A canvas cannot read the style sheet's colours, which depend on the theme.
  function palette() {
    const probe = document.body.appendChild(element("i", ""));
    const read = (name) => {
      probe.style.color = `var(--${name})`;
      return getComputedStyle(probe).color;
    };
    const names = [
      "card",
      "line",
      "edge",
      "text",
      "muted",
      "good",
      "doubt",
      "bad",
      "fast",
      "middling",
      "slow",
    ];
    const ink = Object.fromEntries(names.map((name) => [name, read(name)]));
    ink.series = Array.from({ length: SERIES }, (_, index) => read(`series-${index}`));
    probe.remove();
    return ink;
  }

  const digits = (value, most = 4) => value.toLocaleString("en-US", { maximumSignificantDigits: most });
  const short = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
  // Knobs often differ only at the end, as block_size_x and block_size_y do.
  const abridged = (text, most) =>
    text.length > most ? short(text, Math.ceil(most / 2)) + text.slice(-Math.floor(most / 2)) : text;

  function scaled(value, step, units) {
    const power = Math.min(
      Math.max(Math.floor(Math.log(value) / Math.log(step) + 1e-9), 0),
      units.length - 1,
    );
    return digits(value / step ** power) + units[power];
  }

  function timeUnit(most) {
    return most >= 1e6 ? [1e6, "s"] : most >= 1e3 ? [1e3, "ms"] : [1, "µs"];
  }

  // Round bounds and ticks for a logarithmic axis, where ECharts would offer only powers of ten.
  function logTicks(least, most) {
    const decades = Math.log10(most / least);
    const steps = decades > 3 ? [1] : decades > 1.2 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
    const all = [];
    for (let power = Math.floor(Math.log10(least)) - 1; power <= Math.ceil(Math.log10(most)); power++) {
      all.push(...steps.map((step) => step * 10 ** power));
    }
    return all.filter((_, at) => !(all[at + 1] <= least || all[at - 1] >= most));
  }

  function axis({ name, scale, labels }, values, ink) {
    const least = Math.min(...values);
    const most = Math.max(...values);
    let format = (value) => digits(value, 6);
    let range = { type: "value" };
    let ticks;
    if (scale === "time") {
      const [divisor, unit] = timeUnit(most);
      format = (value) => digits(value / divisor, 5);
      ticks = most > 3 * least ? logTicks(least, most) : undefined;
      range = ticks
        ? { type: "log", min: ticks[0] * 0.93, max: ticks.at(-1) }
        : { type: "value", scale: true };
      name += ` (${unit}${ticks ? ", log scale" : ""})`;
    } else if (scale === "bytes" || scale === "log") {
      const [base, step, units] =
        scale === "bytes"
          ? [2, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]]
          : [10, 1000, ["", "k", "M", "G", "T"]];
      format = (value) => scaled(value, step, units);
      range = { type: "log", logBase: base, min: least / 1.4, max: most * 1.4 };
      if (least === most) ticks = [least];
      else if (base === 10) ticks = logTicks(range.min, range.max);
      else {
        const [first, last] = [Math.ceil(Math.log2(range.min)), Math.floor(Math.log2(range.max))];
        const stride = Math.ceil((last - first + 1) / 8);
        ticks = Array.from({ length: last - first + 1 }, (_, at) => first + at)
          .filter((power) => power % stride === 0)
          .map((power) => 2 ** power);
      }
      ticks = ticks.filter((tick) => tick >= range.min && tick <= range.max);
    } else if (scale === "percent") {
      range = { type: "value", min: 0, max: most > 110 ? undefined : most > 100 ? 110 : 104 };
      ticks = most > 110 ? undefined : [0, 25, 50, 75, 100];
    } else if (scale === "count") {
      range = { type: "value", min: 0, max: most * 1.02, minInterval: 1 };
    } else if (scale === "labels") {
      const stride = Math.ceil(labels.length / 12);
      format = (value) => abridged(labels[value] ?? "", 16);
      range = { type: "value", min: -0.5, max: labels.length - 0.5 };
      ticks = labels.map((_, at) => at).filter((at) => (labels.length - 1 - at) % stride === 0);
    }
    return {
      ...range,
      name,
      nameLocation: "middle",
      nameGap: 28,
      nameTextStyle: { color: ink.muted },
      axisLine: { show: false, onZero: false },
      axisTick: { show: false, customValues: ticks },
      axisLabel: {
        color: ink.muted,
        formatter: format,
        hideOverlap: true,
        customValues: ticks,
        showMaxLabel: scale === "count" ? false : undefined,
      },
      splitLine: { show: scale !== "labels", showMaxLine: scale !== "count", lineStyle: { color: ink.line } },
    };
  }

  const GRID = { left: 4, right: 14, top: 18, bottom: 4, outerBoundsMode: "same", outerBoundsContain: "all" };

  // A mark keeps its name only where there is room, the latest first. The table below names them all.
  function legible(chart, box) {
    const pixels = (box.clientWidth - 70) / (chart.x.labels?.length ?? 1);
    const edges = new Map();
    return (chart.marks ?? []).toReversed().map((mark) => {
      // The names inside the chart are upright, and so only a line wide.
      const half = mark.inside ? LETTER : (mark.name.length * LETTER) / 2 + 2;
      if (mark.x * pixels + half > (edges.get(mark.inside) ?? Infinity)) return { ...mark, name: "" };
      edges.set(mark.inside, mark.x * pixels - half);
      return mark;
    });
  }

  // Colours and shapes run out and come round again, so a series whose mark is taken gets the next free one.
  function freeMark({ colour, tone, shape = 0 }, ink, taken) {
    const mark = (step) => [
      tone ? ink[tone] : ink.series[(colour + Math.floor(step / SHAPES.length)) % SERIES],
      ...SHAPES[(shape + step) % SHAPES.length],
    ];
    let step = 0;
    while (step < SERIES * SHAPES.length && taken.has(mark(step).join())) step++;
    taken.add(mark(step).join());
    return mark(step);
  }

  function scatter(chart, ink, box) {
    const points = chart.series.flatMap((series) => series.points);
    const size = points.length > 400 ? 5 : 8;
    const legend = [];
    const taken = new Set();
    const series = chart.series.map(({ name, points, ...style }) => {
      const [color, symbol, glyph] = freeMark(style, ink, taken);
      legend.push([glyph, color, name]);
      const hollow = { color: "transparent", borderColor: color, borderWidth: 1.2 };
      return {
        type: "scatter",
        symbol,
        // The other shapes fill less of their box.
        symbolSize: symbol === "circle" || symbol === "rect" ? size : size * 1.25,
        progressive: 0,
        // A thinned search's points are one path, which draws faster but cannot have hollow ones.
        large: chart.drawn < chart.total,
        largeThreshold: 50,
        itemStyle: { color, opacity: 0.8 },
        cursor: points[0]?.href ? "pointer" : "default",
        z: 4,
        data: points.map(({ x, y, tip, href, hollow: empty }) => ({
          value: [x, y],
          tip,
          href,
          ...(empty && { itemStyle: hollow }),
        })),
      };
    });
    const line = { type: "line", symbol: "none", silent: true };
    if (chart.steps) {
      legend.push(["━", ink.text, chart.steps.name]);
      series.push({
        ...line,
        step: "end",
        data: chart.steps.points,
        lineStyle: { color: ink.text, width: 1.5 },
      });
    }
    if (chart.bands?.length) {
      legend.push(["▬", ink.middling, "noise band"], ["━", ink.muted, "level"]);
      const areas = chart.bands.map(({ from, to, low, high }) => [
        { coord: [from, low] },
        { coord: [to, high] },
      ]);
      const levels = chart.bands.flatMap(({ from, to, level }) => [
        [from, level],
        [to, level],
        [to, null],
      ]);
      const markArea = { silent: true, data: areas, itemStyle: { color: ink.middling, opacity: 0.25 } };
      series.push({ ...line, data: levels, lineStyle: { color: ink.muted, width: 1 }, markArea });
    }
    const rule = (at, { name, tone = "muted", dashed = true, position = "end", tip }) => ({
      ...at,
      tip,
      lineStyle: { color: ink[tone], type: dashed ? "dashed" : "solid", width: 1 },
      label: { show: Boolean(name), position, color: ink[tone], formatter: () => name },
    });
    const rules = legible(chart, box).map((mark) =>
      rule({ xAxis: mark.x }, { ...mark, position: mark.inside ? "insideEndBottom" : "end" }),
    );
    if (chart.rule) rules.push(rule({ yAxis: chart.rule.y }, chart.rule));
    series.push({ type: "line", data: [], markLine: { symbol: "none", precision: 6, data: rules } });
    legend.push(...(chart.keys ?? []).map(({ glyph, tone, name }) => [glyph, ink[tone], name]));
    const ringed = points.filter((point) => point.mark);
    if (ringed.length) {
      legend.push(["◯", ink.text, ringed[0].mark]);
      const itemStyle = { color: "transparent", borderColor: ink.text, borderWidth: 1.5, opacity: 1 };
      series.push({
        type: "scatter",
        silent: true,
        z: 5,
        symbolSize: 16,
        itemStyle,
        data: ringed.map(({ x, y }) => [x, y]),
      });
    }
    const heights = [
      ...points.map(({ y }) => y),
      ...(chart.bands ?? []).flatMap(({ low, high }) => [low, high]),
    ];
    const widths = [...points.map(({ x }) => x), ...(chart.steps?.points ?? []).map(([x]) => x)];
    const yAxis = axis(chart.y, heights, ink);
    // Unseen points make room for the bands, and keep a difference of nearly nothing from filling the chart.
    const [least, most] = [Math.min(...heights), Math.max(...heights)];
    const margin = most < 1.02 * least ? 1.01 : 1;
    series.push({
      type: "scatter",
      silent: true,
      symbolSize: 0,
      data: [
        [widths[0], least / margin],
        [widths[0], most * margin],
      ],
    });
    return {
      legend,
      option: {
        grid: { ...GRID, right: chart.rule ? 38 : GRID.right },
        xAxis: axis(chart.x, widths, ink),
        yAxis,
        series,
      },
    };
  }

  // From the fastest to the slowest, or to four times the fastest, in logarithmic steps.
  function shades(ratios, ink) {
    const worst = Math.min(Math.max(...ratios, 1.05), 4);
    const depth = (ratio) => Math.min(Math.log(ratio) / Math.log(worst), 1) ** 0.6;
    const shade = (ratio) => echarts.color.lerp(depth(ratio), [ink.fast, ink.middling, ink.slow]);
    const more = Math.max(...ratios) > worst ? " or more" : "";
    return { depth, shade, worst: `${worst.toFixed(2)}×${more}` };
  }

  function categories({ name, values }, ink) {
    return {
      type: "category",
      data: values.map((_, at) => String(at)),
      name: short(name, 40),
      nameLocation: "middle",
      nameGap: 28,
      nameTextStyle: { color: ink.muted },
      axisLine: { show: false },
      axisTick: { show: false },
      axisLabel: { color: ink.muted, formatter: (at) => short(values[at], 12) },
    };
  }

  function heat(chart, ink, box) {
    const { depth, shade, worst } = shades(
      chart.cells.map(({ ratio }) => ratio ?? 1),
      ink,
    );
    const [columns, rows] = [chart.x.values.length, chart.y.values.length];
    const width = (box.clientWidth - 70) / columns;
    const roomy = width > 36 && rows <= 14;
    const label = (ratio, winner) => {
      const figure = ratio < 10 ? ratio.toFixed(2) : digits(ratio, 2);
      return !winner ? figure : roomy && width > 54 ? `★ ${figure}` : "★";
    };
    const data = chart.cells.map(({ x, y, ratio, winner, tip }) => ({
      value: [x, y, ratio ?? 0],
      tip,
      itemStyle: {
        color: ratio ? shade(ratio) : ink.card,
        borderColor: ink.card,
        borderWidth: roomy ? 2 : 1,
      },
      label: {
        show: roomy || winner || !ratio,
        color: !ratio ? ink.bad : depth(ratio) < 0.33 ? ink.card : ink.text,
        formatter: () => (!ratio ? "✕" : label(ratio, winner)),
      },
    }));
    const legend = [
      ["■", ink.fast, "fastest"],
      ["■", ink.slow, worst],
    ];
    if (chart.cells.some(({ winner }) => winner)) legend.push(["★", ink.text, "the variant's winner"]);
    if (chart.cells.some(({ ratio }) => !ratio)) legend.push(["✕", ink.bad, "all failed"]);
    if (chart.cells.length < columns * rows) legend.push(["□", ink.muted, "not tried"]);
    const option = {
      grid: { ...GRID, top: 4 },
      xAxis: categories(chart.x, ink),
      yAxis: { ...categories(chart.y, ink), inverse: true },
      // ECharts wants one for a heat map. Each cell's own colour overrides it.
      visualMap: { show: false, inRange: { opacity: 1 } },
      series: [{ type: "heatmap", progressive: 0, cursor: "default", emphasis: { disabled: true }, data }],
    };
    return { legend, option };
  }

  function parallel(chart, ink, box) {
    const times = chart.lines.map(({ time }) => time);
    const [least, most] = [Math.min(...times), Math.max(...times)];
    const { depth } = shades(
      times.map((time) => time / least),
      ink,
    );
    const upright = box.clientHeight > box.clientWidth;
    const longest = Math.max(9, ...chart.axes.map(({ name }) => name.length));
    const left = upright ? Math.min(longest, 16) * LETTER + 14 : (Math.min(longest, 24) * LETTER) / 2;
    const apart = (box.clientWidth - left - 52) / chart.axes.length / LETTER;
    // Names that do not fit side by side take turns on two lines.
    const staggered = !upright && longest + 1 > apart;
    const room = upright ? 16 : Math.min(Math.max(Math.floor(apart * (staggered ? 2 : 1)) - 1, 4), 24);
    const time = axis({ name: "Time", scale: "time" }, times, ink);
    const axes = [
      // Not category axes, on which a drag would also pick out the neighbouring values.
      ...chart.axes.map(({ name, values }) =>
        axis({ name: abridged(name, room), scale: "labels", labels: values }, [], ink),
      ),
      { ...time, name: `Time (${timeUnit(most)[1]})` },
    ];
    const fading = times.length > 40 ? 0.6 : 0.15;
    const halo = { color: ink.text, fontSize: 11, textBorderColor: ink.card, textBorderWidth: 3 };
    const data = chart.lines
      .toSorted((a, b) => a.winner - b.winner || b.time - a.time)
      .map(({ at, time, winner, tip }) => ({
        value: [...at, time],
        tip,
        lineStyle: winner
          ? { color: ink.series[1], width: 3, opacity: 1 }
          : {
              color: echarts.color.lerp(depth(time / least), [ink.fast, ink.middling]),
              width: 1,
              opacity: 0.85 - fading * depth(time / least),
            },
      }));
    const option = {
      parallel: {
        layout: upright ? "vertical" : "horizontal",
        left,
        ...(upright ? { right: 16, top: 14, bottom: 26 } : { right: 52, top: staggered ? 44 : 30, bottom: 10 }),
      },
      parallelAxis: axes.map((item, dim) => ({
        ...item,
        dim,
        nameLocation: upright ? "start" : "end",
        nameGap: staggered && (axes.length - dim) % 2 === 0 ? 28 : 12,
        nameTruncate: { maxWidth: box.clientWidth }, // or ECharts cuts it to the gap between two axes
        axisLine: { show: true, lineStyle: { color: ink.edge } },
        axisLabel: { ...item.axisLabel, ...halo, margin: 4 },
        splitLine: { show: false },
      })),
      series: [{ type: "parallel", progressive: 0, inactiveOpacity: 0.04, data }],
    };
    const legend = [
      ["━", ink.fast, "fastest"],
      ["━", ink.middling, "slower"],
    ];
    if (chart.lines.some(({ winner }) => winner)) legend.push(["━", ink.series[1], "the variant's winner"]);
    return { legend, option };
  }

  function tooltip(ink) {
    return {
      confine: true,
      backgroundColor: ink.card,
      borderColor: ink.edge,
      padding: [6, 10],
      textStyle: { color: ink.text },
      formatter: ({ data }) => {
        if (!data?.tip) return "";
        const tip = element("div", "", "tip");
        tip.append(...data.tip.map((line) => element("div", short(line, 300))));
        return tip;
      },
    };
  }

  function draw(box, ink) {
    const chart = JSON.parse(box.dataset.chart);
    const { option, legend } = { scatter, heat, parallel }[chart.kind](chart, ink, box);
    const textStyle = { fontFamily: getComputedStyle(box).fontFamily };
    const { instance } = drawn.get(box);
    instance.resize();
    instance.setOption({ ...option, animation: false, textStyle, tooltip: tooltip(ink) }, true);
    drawn.get(box).width = box.clientWidth;
    box.nextElementSibling.replaceChildren(
      ...legend.map(([glyph, colour, name]) => {
        const [item, key] = [element("li", name), element("b", glyph)];
        key.style.color = colour;
        item.prepend(key);
        return item;
      }),
    );
    box.dataset.drawn = "";
  }

  const resized = new ResizeObserver((entries) => {
    for (const { target } of entries) {
      if (drawn.has(target) && drawn.get(target).width !== target.clientWidth) draw(target, palette());
    }
  });

  function drawNew() {
    for (const [box, { instance }] of drawn) {
      if (box.isConnected) continue;
      resized.unobserve(box);
      instance.dispose();
      drawn.delete(box);
    }
    const fresh = [...document.querySelectorAll("[data-chart]")].filter((box) => !drawn.has(box));
    const ink = fresh.length && palette();
    for (const box of fresh) {
      const instance = echarts.init(box);
      instance.on("click", ({ data }) => data?.href && location.assign(data.href));
      drawn.set(box, { instance });
      draw(box, ink);
      resized.observe(box);
    }
  }

  function redraw() {
    const ink = palette();
    for (const box of drawn.keys()) draw(box, ink);
  }

  document.addEventListener("htmx:afterSwap", drawNew);
  document.addEventListener("theme", redraw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  drawNew();
})();
