// One dashboard, run by Grafana's own libraries: variables, URL parameters, interpolation, the Prometheus
// data source, transformations, overrides, links and drawing. This file imitates the loader of its JSON.
import React from 'react';
import { createRoot } from 'react-dom/client';
import { BrowserRouter } from 'react-router-dom';
import * as D from '@grafana/data';
import * as R from '@grafana/runtime';
import * as S from '@grafana/scenes';
import * as U from '@grafana/ui';
import { connect } from './back-end.js';
import { registerPanels } from './panels.jsx';

const json = await (await fetch(`/json/${location.pathname.split('/').pop()}`)).json();
const theme = (R.config.theme2 = D.createTheme({ colors: { mode: 'light' } }));
const version = new URLSearchParams(location.search).get('prometheusVersion');
R.setTemplateSrv({
  replace: (text, vars, format) => S.sceneGraph.interpolate(vars?.__sceneObject?.value.valueOf() ?? scene, text, vars, format),
  containsTemplate: (text) => text.includes('$'),
  getVariables: () => [],
});
connect(D.rangeUtil.intervalToSeconds(json.panels[0].interval), version ? { prometheusType: 'Prometheus', prometheusVersion: version } : {});
registerPanels();

function variable({ type, name, label, hide, current, multi, includeAll, allValue, query, datasource, sort, refresh, regex }) {
  const common = { name, label, hide, value: current?.value ?? '', text: current?.text ?? '', isMulti: multi, includeAll, allValue };
  return type === 'datasource'
    ? new S.DataSourceVariable({ ...common, pluginId: query })
    : new S.QueryVariable({ ...common, defaultToAll: includeAll, query, datasource, sort, refresh, regex: regex ?? '' });
}

function panel({ title, description, type, options, fieldConfig, transformations, datasource, targets, interval, maxDataPoints }) {
  const $data = new S.SceneQueryRunner({ datasource, queries: targets, minInterval: interval, maxDataPoints });
  return new S.VizPanel({ title, description, pluginId: type, options, fieldConfig, $data: new S.SceneDataTransformer({ transformations, $data }) });
}

function repeated(model) {
  const only = ({ value, label }) => new S.LocalValueVariable({ name: model.repeat, value, text: label, isMulti: true });
  return new S.SceneByVariableRepeater({
    variableName: model.repeat,
    body: new S.SceneFlexLayout({ children: [] }),
    getLayoutChild: (option) =>
      new S.SceneFlexItem({ body: panel(model), minHeight: 290, $variables: new S.SceneVariableSet({ variables: [only(option)] }) }),
  });
}

const variables = json.templating.list.map(variable);
const scene = (window.__grafanaSceneContext = new S.EmbeddedScene({
  $timeRange: new S.SceneTimeRange(json.time),
  $variables: new S.SceneVariableSet({ variables }),
  controls: [new S.VariableValueSelectors({})],
  body: new S.SceneGridLayout({
    children: json.panels.map(({ gridPos: { x, y, w, h }, ...model }) =>
      new S.SceneGridItem({ x, y, width: w, height: h, body: model.repeat ? repeated(model) : panel(model) })),
  }),
}));
window.variables = variables;
createRoot(document.getElementById('root')).render(
  <BrowserRouter>
    <R.LocationServiceProvider service={R.locationService}>
      <D.ThemeContext.Provider value={theme}>
        <U.GlobalStyles />
        <S.UrlSyncContextProvider scene={scene}><scene.Component model={scene} /></S.UrlSyncContextProvider>
      </D.ThemeContext.Provider>
    </R.LocationServiceProvider>
  </BrowserRouter>,
);
