// Imitates what Grafana's Go server does for the Prometheus data source, which npm lacks.
import { catchError, from, map, of } from 'rxjs';
import * as D from '@grafana/data';
import * as R from '@grafana/runtime';
import { PrometheusDatasource } from '@grafana/prometheus';

export const traffic = (window.traffic = { queries: [], pending: 0 });

async function prometheus(path, params) {
  traffic.pending++;
  try {
    const answer = await (await fetch(`/${path.replace(/^\//, '')}?${new URLSearchParams(params)}`)).json();
    traffic.queries.push({ path, ...params, error: answer.error });
    if (answer.error) throw new Error(answer.error);
    return answer;
  } finally {
    traffic.pending--;
  }
}

async function frames(target, { range, intervalMs }, scrapeSeconds) {
  const step = Math.ceil(intervalMs / 1000), start = range.from.unix(), end = range.to.unix();
  const query = target.expr
    .replaceAll('$__interval', `${step}s`)
    .replaceAll('$__range', `${end - start}s`)
    .replaceAll('$__rate_interval', `${Math.max(step + scrapeSeconds, 4 * scrapeSeconds)}s`);
  const { data } = await (target.instant
    ? prometheus('api/v1/query', { query, time: end })
    : prometheus('api/v1/query_range', { query, step, start: start - (start % step), end: end - (end % step) }));
  const legend = (metric) => target.legendFormat?.replace(/{{\s*(.+?)\s*}}/g, (_, name) => metric[name] ?? '');
  const found = data.result.map(({ metric, value, values = [value] }) => [
    { name: 'Time', type: 'time', config: { interval: step * 1000 }, values: values.map(([at]) => at * 1000) },
    {
      name: metric.__name__ ?? 'Value',
      type: 'number',
      labels: metric,
      values: values.map(([, text]) => +text.replace('Inf', 'Infinity')),
      config: { displayNameFromDS: legend(metric) || undefined },
    },
  ]);
  return (found.length ? found : [[]]).map((fields) => D.createDataFrame({ refId: target.refId, fields }));
}

// With no version in its settings the data source asks for label values; with an old one, for series.
export function connect(scrapeSeconds, jsonData) {
  Object.assign(R.DataSourceWithBackend.prototype, {
    getResource: prometheus,
    postResource: prometheus,
    query(request) {
      const targets = request.targets.map((target) => this.applyTemplateVariables(target, request.scopedVars));
      const answers = Promise.all(targets.map((target) => frames(target, request, scrapeSeconds)));
      return from(answers.then((all) => ({ data: all.flat() })));
    },
  });
  const settings = { uid: 'jobmem', name: 'jobmem', type: 'prometheus', access: 'proxy', jsonData, meta: { id: 'prometheus' } };
  const source = new PrometheusDatasource(settings);
  R.setDataSourceSrv({ get: async () => source, getList: () => [settings], getInstanceSettings: () => settings });
  R.setAppEvents(new D.EventBusSrv());
  R.setRunRequest((datasource, request, query = datasource.query.bind(datasource)) =>
    from(query(request)).pipe(
      map(({ data }) => ({ state: 'Done', series: data, request, timeRange: request.range })),
      catchError((error) => of({ state: 'Error', series: [], error, errors: [error], request, timeRange: request.range })),
    ));
}
