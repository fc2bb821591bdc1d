// Outlines the regions that look like some annotations of the same image.
//   QuPath script -p project.qpproj --save like.groovy --args server=HOST:PORT --args like=class:Necrosis
// Its own arguments:
//   like       the examples, named as a scope is. By default the selection
//   shape      box or outline
//   top        the most results to keep
//   min_score  the least score to keep, from 0 to 1
// docs/qupath-scripting.md lists the shared arguments. For Run > Run for project, give them all here.
def arguments = ['like=', 'shape=outline', 'top=', 'scope=']

def library = new GroovyClassLoader(getClass().classLoader)
library.addClasspath(new File(getProperty('qupath.script.file')).parent)
library.loadClass('slidequery.app.Headless').run('like', this, arguments)
