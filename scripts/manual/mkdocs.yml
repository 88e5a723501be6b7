site_name: ipusim
docs_dir: ../../docs
site_dir: ../../dist/manual
use_directory_urls: false # so that the site also works from the file system
hooks: [hooks.py] # adds the navigation, the reference, and the files that pages link to

theme:
  name: material
  font: false # no page fetches anything from another host
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # the same anchors as GitHub's

not_in_nav: /source/

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
