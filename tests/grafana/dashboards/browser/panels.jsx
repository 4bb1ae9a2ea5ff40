// Imitates the thin wrappers that make Grafana's table, big value and time series into panels.
import React from 'react';
import * as D from '@grafana/data';
import * as R from '@grafana/runtime';
import * as U from '@grafana/ui';
import { TableNG } from '@grafana/ui/unstable';

const STANDARD = ['displayName', 'unit', 'links', 'color', 'noValue', 'thresholds', 'mappings', 'min', 'max', 'decimals'];
const FOR_TEXT_TOO = ['displayName', 'links', 'noValue', 'mappings'];
const CUSTOM = ['drawStyle', 'lineWidth', 'lineStyle', 'fillOpacity', 'stacking', 'showPoints', 'axisSoftMin', 'scaleDistribution',
  'spanNulls', 'filterable', 'align', 'cellOptions', 'width', 'minWidth'];

function Empty({ fieldConfig }) {
  const style = { display: 'grid', placeItems: 'center', height: '100%', fontSize: 18, color: R.config.theme2.colors.text.secondary };
  return <div data-empty style={style}>{fieldConfig.defaults.noValue ?? 'No data'}</div>;
}

const PANELS = {
  table({ data: { series: [frame] }, options: { sortBy, cellHeight }, width, height, fieldConfig }) {
    if (frame) D.cacheFieldDisplayNames([frame]);
    return frame?.length ? <TableNG data={frame} {...{ sortBy, cellHeight, width, height }} /> : <Empty {...{ fieldConfig }} />;
  },
  stat({ data, options, width, height, fieldConfig, replaceVariables }) {
    const theme = R.config.theme2;
    const [{ display }] = D.getFieldDisplayValues({ ...options, data: data.series, fieldConfig, replaceVariables, theme });
    const { colorMode, text, justifyMode } = options;
    return <U.BigValue value={{ ...display, title: undefined }} graphMode="none" {...{ width, height, theme, colorMode, text, justifyMode }} />;
  },
  timeseries({ data, options, width, height, timeRange, timeZone, fieldConfig }) {
    const frames = data.series.filter((frame) => frame.length);
    return frames.length
      ? <U.TimeSeries legend={options.legend} {...{ frames, width, height, timeRange, timeZone, options }} />
      : <Empty {...{ fieldConfig }} />;
  },
};

export function registerPanels() {
  const editor = () => null;
  const property = (id, shouldApply) => ({ id, path: id, name: id, editor, override: editor, process: D.identityOverrideProcessor, shouldApply });
  const { mergeTransformer, organizeFieldsTransformer } = D.standardTransformers;
  D.standardTransformersRegistry.setInit(() =>
    [mergeTransformer, organizeFieldsTransformer].map((each) => ({ id: each.id, name: each.id, transformation: async () => each })));
  D.standardFieldConfigEditorRegistry.setInit(() =>
    STANDARD.map((id) => property(id, (field) => FOR_TEXT_TOO.includes(id) || field.type === 'number')));
  const plugins = {};
  for (const [id, Panel] of Object.entries(PANELS)) {
    const Marked = (props) => (
      <div data-panel={props.replaceVariables(props.title)} data-kind={id} data-state={props.data.state} style={{ height: '100%' }}>
        <Panel {...props} />
      </div>
    );
    plugins[id] = new D.PanelPlugin(Marked).useFieldConfig({
      useCustomConfig: (builder) => CUSTOM.forEach((path) => builder.addCustomEditor(property(path, () => true))),
    });
    plugins[id].meta = { id, info: { version: '1' } };
  }
  R.setPluginImportUtils({ importPanelPlugin: async (id) => plugins[id], getPanelPluginFromCache: (id) => plugins[id] });
}
