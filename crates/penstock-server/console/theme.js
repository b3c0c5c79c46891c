// @ts-check
// Light or dark: as the system is, until the reader chooses.

const STORED = 'penstock.theme';
const root = document.documentElement;
const system = matchMedia('(prefers-color-scheme: dark)');

root.style.colorScheme = localStorage.getItem(STORED) ?? '';

export const isDark = () => (root.style.colorScheme ? root.style.colorScheme === 'dark' : system.matches);

export function switchTheme() {
  const wantsDark = !isDark();
  root.style.colorScheme = wantsDark === system.matches ? '' : wantsDark ? 'dark' : 'light';
  localStorage.setItem(STORED, root.style.colorScheme);
}
