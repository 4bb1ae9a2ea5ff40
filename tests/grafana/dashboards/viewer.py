"""Asks Prometheus what Grafana would ask for a dashboard, and reads the answers as its panels would."""

import json
import re

from jobmem_grafana.dashboards import dashboards

ALL = "$__all"


def _as_regex(values):
    """Grafana's `regex` format."""
    escaped = [re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", value) for value in values]
    return escaped[0] if len(escaped) == 1 else f"({'|'.join(escaped)})"


class View:
    """One dashboard, with the variables given and the others at their defaults."""

    def __init__(self, server, config, uid, start, end, **chosen):
        self.server, self.start, self.end, self.step = server, start, end, config.interval
        self.dashboard = next(one for one in dashboards(config) if one["uid"] == f"jobmem-{uid}")
        self.options, self.patterns, self.asked = {}, {}, set()
        for variable in self.dashboard["templating"]["list"]:
            if variable["type"] == "query":
                self._resolve(variable, chosen.get(variable["name"]))

    def _resolve(self, variable, values):
        name = variable["name"]
        offered = self.options[name] = self._offered(name, self._filled(variable["query"]))
        if values:
            assert set(values) <= set(offered) and (variable["multi"] or len(values) == 1)
            self.patterns[name] = _as_regex(values)
        elif variable.get("current", {}).get("value") == ALL:
            self.patterns[name] = variable.get("allValue") or _as_regex(offered)
        else:
            self.patterns[name] = _as_regex(offered[:1])

    def _offered(self, label, query):
        if found := re.fullmatch(r"query_result\((.+)\)", query):
            return sorted(row["metric"][label] for row in self.server.query(found[1], time=self.end))
        selector = re.fullmatch(rf"label_values\((.+), {label}\)", query)[1]
        parameters = {"match[]": selector, "start": self.start, "end": self.end}
        return json.loads(self.server.get(f"/api/v1/label/{label}/values", **parameters))["data"]

    def _filled(self, expression):
        spans = {"range": self.end - self.start, "interval": self.step, "rate_interval": 4 * self.step}
        expression = re.sub(r"\$__(\w+)", lambda found: f"{spans[found[1]]}s", expression)
        return re.sub(r"\$\{(\w+):regex\}", lambda found: self.patterns[found[1]], expression)

    def _answers(self, title):
        panel = next(panel for panel in self.dashboard["panels"] if panel["title"] == title)
        self.asked.add(title)
        period = {"start": self.start, "end": self.end, "step": self.step}
        for target in panel["targets"]:
            when = {"time": self.end} if target["instant"] else period
            yield panel, target, self.server.query(self._filled(target["expr"]), **when)

    def stat(self, title):
        ((_, _, rows),) = self._answers(title)
        assert len(rows) <= 1
        return float(rows[0]["value"][1]) if rows else None

    def graph(self, title):
        """The values of each line, by its legend."""
        lines = {}
        for _, target, rows in self._answers(title):
            for row in rows:
                legend = (
                    target["legendFormat"].replace("{{", "{").replace("}}", "}").format_map(row["metric"])
                )
                assert legend not in lines
                lines[legend] = [float(value) for _, value in row["values"]]
        return lines

    def last(self, title):
        return {legend: values[-1] for legend, values in self.graph(title).items()}

    def table(self, title):
        """The rows, merged where all labels agree, as {heading: cell}, in the table's own order."""
        merged = {}
        for panel, target, rows in self._answers(title):
            headings = {
                override["matcher"]["options"]: override["properties"][0]["value"]
                for override in panel["fieldConfig"]["overrides"]
            }
            column = headings[f"Value #{target['refId']}" if len(panel["targets"]) > 1 else "Value"]
            for row in rows:
                cells = {headings[label]: value for label, value in row["metric"].items()}
                merged.setdefault(frozenset(cells.items()), cells)[column] = float(row["value"][1])
        order = panel["options"]["sortBy"][0]
        return sorted(merged.values(), key=lambda row: row[order["displayName"]], reverse=order["desc"])

    def unasked(self):
        return {panel["title"] for panel in self.dashboard["panels"]} - self.asked
